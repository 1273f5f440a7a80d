%define LIMIT 10
%macro bump 1
  add %1, (2 + 1)
%endmacro
section .data
text: db "hi", 0
section .text
global start
start: mov eax, [rel text]
.again: bump eax
  cmp eax, LIMIT
  jl .again
  ret
