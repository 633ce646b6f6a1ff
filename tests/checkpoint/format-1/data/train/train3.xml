<annotation>
<filename>train3.jpg</filename><size><width>128</width><height>96</height></size>
<object><name>box</name><difficult>0</difficult><bndbox><xmin>13</xmin><xmax>56</xmax><ymin>26</ymin><ymax>73</ymax></bndbox></object>
<object><name>box</name><difficult>0</difficult><bndbox><xmin>72</xmin><xmax>117</xmax><ymin>35</ymin><ymax>80</ymax></bndbox></object>
</annotation>
