import pytest

import frcnn


def test_compress_and_propose_are_functions_that_print_no_results(
    starter, shapes, tmp_path, capsys
):
    smaller = frcnn.compress(starter, out=str(tmp_path / "m.safetensors"), ranks=[64, 32])
    assert frcnn.load(smaller).config.head.ranks == (64, 32)
    assert smaller.weights_after < smaller.weights_before
    with pytest.raises(frcnn.FrcnnError, match="already exists"):
        frcnn.compress(out=smaller)

    result = frcnn.propose(shapes, split="val", model=starter, count=20, out=tmp_path / "p.jsonl")
    assert len(result.path.read_text().splitlines()) == result.images == 8
    assert [row.proposals for row in result.coverage] == [10, 20]
    assert result.coverage[-1].recall > 0.5
    assert not capsys.readouterr().out
