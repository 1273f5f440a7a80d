// JSON, as in RFC 8259, adapted to real parsers as docs/grammars.md describes.
grammar JSON;

json : element EOF ;
element : Space? value Space? ;
value : object | array | String | Number | 'true' | 'false' | 'null' ;
object : '{' (member (',' member)*)? '}' ;
member : Space? String ':' element ;
array : '[' (element (',' element)*)? ']' ;

String : '"' Plain* (Escape Plain*)? (Escape Plain*)? '"' | '"' Escape+ '"' ;
Number : '-'? ('0' | [1-9] [0-9]*) ('.' [0-9]+)? ([eE] [+\-]? [0-9]+)? ;
Space : ' ' | '\n' | '\r\n' | '\t' ;
fragment Plain : ~["\\\u0000-\u001F] ;
fragment Escape
    : '\\' ["\\/bfnrt]
    | '\\u' [0-9a-cefA-CEF] Hex Hex Hex
    | '\\uD' [89AB] Hex Hex '\\uD' [C-F] Hex Hex
    ;
fragment Hex : [0-9a-fA-F] ;
