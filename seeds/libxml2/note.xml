<?xml version="1.0"?>
<note id="1"><to>you</to>hello</note>
