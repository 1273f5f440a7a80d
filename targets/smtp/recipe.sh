# Postfix's parsers of commands, addresses and MIME, without its server, which needs a queue and daemons.
unpack_source postfix
files=(
  src/smtpd/smtpd_token.c
  src/global/{mime_state,header_opts,header_token,is_header,tok822_node,tok822_parse,tok822_tree,xtext,rec_type}.c
  src/util/{argv,argv_split,htable,hash_fnv,ldseed,lowercase,msg,msg_output,msg_vstream,mymalloc,mystrtok}.c
  src/util/{printable,valid_hostname,vbuf,vbuf_print,vstream,vstring,vstring_vstream}.c
  src/util/{mvect,non_blocking,poll_fd,timed_read,timed_write,trimblanks}.c src/global/quote_822_local.c
)
flags=(-DLINUX5 -DNO_DB -DNO_NIS -DNO_EAI -DNO_PCRE -Isrc/{util,global,smtpd} -w -ffunction-sections -fdata-sections)
# Postfix shifts into the sign bit in every string, and casts the functions behind its streams.
flags+=(-fno-sanitize=shift-base,function)
$CC $CFLAGS "${flags[@]}" -c "${files[@]}"
source "$targets/verdict/link.sh"
# Every header of Postfix counts on sys_defs.h coming first.
link_with_verdict "${flags[@]}" -include sys_defs.h ./*.o -Wl,--gc-sections
