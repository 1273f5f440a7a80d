# Mini-XML.
unpack_source mxml
./configure --disable-shared --disable-threads
make libmxml.a OPTIM= ARCHFLAGS=
source "$targets/verdict/link.sh"
link_with_verdict -I. libmxml.a
