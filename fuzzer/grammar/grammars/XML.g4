// XML 1.0 with namespaces and an internal DTD, adapted to real parsers as docs/grammars.md describes.
grammar XML;

document : declaration? misc* (doctype misc*)? element misc* EOF ;
declaration : '<?xml version=' ('"1.0"' | '\'1.0\'' | '"1.1"') encoding? standalone? Space? '?>' ;
encoding : ' encoding="' ('UTF-8' | 'utf-8' | 'ISO-8859-1' | 'US-ASCII' | 'UTF-16') '"' ;
standalone : ' standalone="' ('yes' | 'no') '"' ;
misc : Comment | instruction | Space ;
instruction : '<?' ('pi' | 'xml-stylesheet') (Space Word*)? '?>' ;

// No context-free rule can make any two names match, so there are a few, each with its own alternative.
element
    : '<a' body 'a' Space? '>'
    | '<b' body 'b>'
    | '<item' body 'item>'
    | '<n:c xmlns:n="urn:n"' body 'n:c>'
    | '<' (known | Name) attributes '/>'
    ;
body : attributes '>' content* '</' ;
content : element | Text | reference | cdata | Comment | instruction | Space ;
cdata : '<![CDATA[' (Word | '<' | '&' | '] ')* ']]>' ;
attributes : (Space attribute)* Space? ;
attribute : attributeName '=' value | namespace ;
attributeName : 'id' | 'ref' | 'type' | 'xml:lang' | 'xml:space' | 'xml:id' | 'xml:base' | Name ;
namespace : 'xmlns' (':n' | ':' Name)? '="' Uri '"' ;
value : '"' valuePart* '"' | '\'' valuePart* '\'' | '"' (known | 'preserve' | 'default' | 'en-GB') '"' ;
valuePart : Word | reference ;
reference
    : '&' ('amp' | 'lt' | 'gt' | 'quot') ';'
    | CharacterReference
    | '&' (entity | 'apos') ';'
    ;

known : 'a' | 'b' | 'item' | 'n:c' ;
entity : 'e' | 'f' ;
doctype : '<!DOCTYPE ' known (Space externalId)? (' [' markup* ']')? '>' ;
markup : elementDecl | attlistDecl | entityDecl | notationDecl | '%' entity ';' | misc ;
externalId : 'SYSTEM "' Uri '"' | 'PUBLIC "-//' Name '//EN" "' Uri '"' ;
elementDecl : '<!ELEMENT ' known Space ('EMPTY' | 'ANY' | mixed | group Count?) '>' ;
mixed : '(#PCDATA)' | '(#PCDATA' ('|' known)* ')*' ;
group : '(' particle ('|' particle)+ ')' | '(' particle (',' particle)* ')' ;
particle : (known | group) Count? ;
attlistDecl : '<!ATTLIST ' known attributeDecl* '>' ;
attributeDecl : Space (attributeName | 'xmlns' | 'xmlns:n') ' ' attributeType ' ' attributeDefault ;
attributeType
    : 'CDATA' | 'ID' | 'IDREF' | 'IDREFS' | 'ENTITY' | 'ENTITIES' | 'NMTOKEN' | 'NMTOKENS'
    | 'NOTATION '? '(' known ('|' known)* ')'
    ;
attributeDefault : '#REQUIRED' | '#IMPLIED' | '#FIXED '? value ;
entityDecl
    : '<!ENTITY ' entity ' ' ('\'' content* '\'' | value | externalId (' NDATA ' known)?) '>'
    | '<!ENTITY % ' entity ' ' ('\'' markup* '\'' | value | externalId) '>'
    ;
notationDecl : '<!NOTATION ' known ' ' (externalId | 'PUBLIC "' Name '"') '>' ;

CharacterReference
    : '&#' ([3-9] [3-9] | [1-4] [0-9] [0-9] [0-9]?) ';'
    | '&#x' ('9' | 'A' | [2-9a-c] [0-9a-f] [0-9a-f]? | '1F6' [0-9A-F] [0-9A-F]) ';'
    ;
Comment : '<!--' ('-'? Word)* '-->' ;
Name : [a-zA-Z_\u00C0-\u00D6\u4E00-\u9FA5] [a-zA-Z0-9_.\-\u00C0-\u00D6\u4E00-\u9FA5]* ;
Uri : ('http://' | 'urn:' | '../')? [a-z] [a-z0-9/.]* ('#' [a-z]*)? ;
Text : ~[<&\]\u0000-\u0008\u000B\u000C\u000E-\u001F\uFFFE\uFFFF]+ ;
Word : [a-zA-Z0-9 .,:;=\t\n\u00A0-\u07FF\u{10000}-\u{1FFFD}]+ ;
Count : [?*+] ;
Space : ' ' | '\n' | '\r\n' | '\t' | '  ' ;
