<annotation>
<filename>val0.jpg</filename><size><width>128</width><height>96</height></size>
<object><name>box</name><difficult>0</difficult><bndbox><xmin>7</xmin><xmax>41</xmax><ymin>21</ymin><ymax>59</ymax></bndbox></object>
<object><name>box</name><difficult>0</difficult><bndbox><xmin>66</xmin><xmax>109</xmax><ymin>18</ymin><ymax>60</ymax></bndbox></object>
</annotation>
