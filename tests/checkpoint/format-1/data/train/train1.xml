<annotation>
<filename>train1.jpg</filename><size><width>128</width><height>96</height></size>
<object><name>box</name><difficult>0</difficult><bndbox><xmin>6</xmin><xmax>34</xmax><ymin>10</ymin><ymax>43</ymax></bndbox></object>
<object><name>disc</name><difficult>0</difficult><bndbox><xmin>73</xmin><xmax>113</xmax><ymin>32</ymin><ymax>70</ymax></bndbox></object>
</annotation>
