// HTTP/1.1 requests and responses, adapted to real parsers as docs/grammars.md describes.
grammar HTTP;

stream : (request+ | response+) EOF ;
request : requestLine header* framing ;
requestLine : (Method ' ' target | 'CONNECT ' Host ':' Port | 'OPTIONS *') ' ' Version '\r\n' ;
response : Version ' ' Status ' ' Text? '\r\n' header* framing ;
target : Path Query? | ('http' | 'https') '://' (Token (':' Token)? '@')? Host (':' Port)? Path Query? ;

header : field '\r\n' ;
field
    : 'Host: ' Host (':' Port)?
    | ('Connection' | 'Proxy-Connection') ': ' Option (', ' Option)*
    | 'Upgrade: ' ('websocket' | 'h2c')
    | ('Content-Type' | 'Accept') ': ' Token '/' Token (';' Token '=' Token)*
    | 'Cookie: ' Token '=' Token ('; ' Token '=' Token)*
    | 'Range: bytes=' Port? '-' Port?
    | 'Expect: 100-continue'
    | 'X-' Token ':' ' '? Text? ('\r\n ' Text)?
    ;

// A length must agree with its body, so there are a few, each with its own alternative.
framing
    : '\r\n'
    | 'Content-Length: 0\r\n\r\n'
    | 'Content-Length: 4\r\n\r\n' Four
    | 'Content-Length: 16\r\n\r\n' Four Four Four Four
    | 'Transfer-Encoding: ' 'gzip, '? 'chunked\r\n\r\n' chunk* '0\r\n' ('X-' Token ': ' Text '\r\n')? '\r\n'
    ;
chunk : '4' extension? '\r\n' Four '\r\n' | ('c' | '0C') extension? '\r\n' Four Four Four '\r\n' ;
extension : ';' Token ('=' Token)? ;

Method
    : 'GET' | 'HEAD' | 'POST' | 'PUT' | 'DELETE' | 'OPTIONS' | 'TRACE' | 'PATCH'
    | 'PROPFIND' | 'PROPPATCH' | 'MKCOL' | 'COPY' | 'MOVE' | 'LOCK' | 'UNLOCK'
    ;
Version : 'HTTP/1.1' | 'HTTP/1.0' ;
Status : [1-5] '0' [0-4] ;
Option : 'keep-alive' | 'close' | 'upgrade' | Token ;
Host : [a-z] [a-z0-9]* ('.' [a-z]+)? | '192.0.2.' [0-9] | '[2001:db8::' [0-9a-f] '%25eth0'? ']' ;
Port : [1-9] [0-9]? [0-9]? [0-9]? ;
Path : ('/' [a-zA-Z0-9._~\-]* ('%' [0-9A-F] [0-9A-F])?)+ ;
Query : '?' [a-z0-9=&+]* ('#' [a-z]*)? ;
Token : [a-zA-Z0-9_\-]+ ;
Text : [!-~] [ -~]* ;
Four : [ -~] [ -~] [ -~] [ -~] ;
