<annotation>
<filename>train0.jpg</filename><size><width>128</width><height>96</height></size>
<object><name>box</name><difficult>0</difficult><bndbox><xmin>5</xmin><xmax>41</xmax><ymin>7</ymin><ymax>43</ymax></bndbox></object>
<object><name>box</name><difficult>0</difficult><bndbox><xmin>67</xmin><xmax>103</xmax><ymin>17</ymin><ymax>47</ymax></bndbox></object>
</annotation>
