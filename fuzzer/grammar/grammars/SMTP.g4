// A client's side of an SMTP session, with MIME messages, adapted as docs/grammars.md describes.
grammar SMTP;

session : greeting (transaction | aside)+ 'QUIT\r\n' EOF ;
greeting : ('EHLO ' | 'HELO ' | 'ehlo ') host '\r\n' ;
aside : ('NOOP' | 'RSET' | 'HELP' | 'VRFY ' mailbox | 'EXPN ' Atom) '\r\n' ;
transaction : mail recipient+ 'DATA\r\n' message '.\r\n' ;
mail : 'MAIL FROM:' (path | '<>') mailOption* '\r\n' ;
mailOption : ' SIZE=' Number | ' BODY=' ('7BIT' | '8BITMIME') | ' RET=' ('FULL' | 'HDRS') | ' ENVID=' Xtext ;
recipient : 'RCPT TO:' (path | '<Postmaster>') recipientOption? '\r\n' ;
recipientOption : ' NOTIFY=' ('NEVER' | 'SUCCESS,FAILURE' | 'DELAY') | ' ORCPT=rfc822;' Xtext ;
path : '<' ('@' Domain (',@' Domain)? ':')? mailbox '>' ;
mailbox : (Atom ('.' Atom)? | Quoted) '@' host ;
host : Domain | Literal ;

message : header* entity ;
header : (('From' | 'To' | 'Cc') ': ' address (', ' address)* | ('Subject' | 'X-' Atom) ': ' folded) '\r\n' ;
address : mailbox comment? | (Atom | Quoted) ' <' mailbox '>' | Atom ': ' mailbox (',' mailbox)* ';' ;
comment : '(' (Atom | comment)* ')' ;
folded : Text ('\r\n\t' Text)? | '=?utf-8?Q?' Atom '?=' ;
// A boundary must come back, so there are two, each with its own alternative.
entity
    : ('Content-Type: text/plain; charset=' ('utf-8' | Quoted) '\r\n')? encoding? '\r\n' Line*
    | 'Content-Type: message/rfc822\r\n\r\n' message
    | 'Content-Type: multipart/mixed; boundary=one\r\n\r\n' ('--one\r\n' entity)+ '--one--\r\n'
    | 'Content-Type: multipart/digest; boundary="two"\r\n\r\n' ('--two\r\n' entity)+ '--two--\r\n'
    ;
encoding : 'Content-Transfer-Encoding: ' ('7bit' | '8bit' | 'base64' | 'quoted-printable') '\r\n' ;

Domain : [a-z] [a-z0-9]* ('.mail' | '.x1')? '.test' ;
Literal : '[192.0.2.' [0-9] ']' | '[IPv6:2001:db8::1]' ;
Atom : [a-zA-Z0-9_+\-]+ ;
Quoted : '"' [a-z @,<]* ('\\' ["\\])? [a-z]* '"' ;
Xtext : [a-z0-9]+ ('+' [2-7] [0-9A-E])? ;
Number : [1-9] [0-9]* ;
Text : [!-~] [ -~\u00E0-\u00FF]* ;
Line : ('..'? [a-zA-Z0-9 ] [ -~\u00E0-\u00FF]*)? '\r\n' ;
