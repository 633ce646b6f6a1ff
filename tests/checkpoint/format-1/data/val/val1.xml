<annotation>
<filename>val1.jpg</filename><size><width>128</width><height>96</height></size>
<object><name>box</name><difficult>0</difficult><bndbox><xmin>2</xmin><xmax>30</xmax><ymin>10</ymin><ymax>57</ymax></bndbox></object>
<object><name>disc</name><difficult>0</difficult><bndbox><xmin>74</xmin><xmax>114</xmax><ymin>26</ymin><ymax>71</ymax></bndbox></object>
</annotation>
