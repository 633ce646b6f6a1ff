<annotation>
<filename>train2.jpg</filename><size><width>128</width><height>96</height></size>
<object><name>disc</name><difficult>0</difficult><bndbox><xmin>6</xmin><xmax>38</xmax><ymin>29</ymin><ymax>73</ymax></bndbox></object>
<object><name>box</name><difficult>0</difficult><bndbox><xmin>73</xmin><xmax>111</xmax><ymin>3</ymin><ymax>40</ymax></bndbox></object>
</annotation>
