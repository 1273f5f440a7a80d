<?xml version="1.0"?>
<a id="1"><b>one &amp; two</b><c/></a>
