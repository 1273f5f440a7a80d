# tclsh dejagnu.tcl TEST.c < TEXT: reads a test's directives as DejaGnu does, and exits 0 if its pattern
# matches the text, which stands for the assembly or the output.
set text [read stdin]
proc scan-assembler {pattern} { exit [expr {![regexp -- $pattern $::text]}] }
proc dg-output {pattern} { scan-assembler $pattern }
proc dg-final {code} { eval $code }
foreach name {dg-do dg-options dg-require-effective-target dg-additional-sources} { proc $name {args} {} }
foreach line [split [read [open [lindex $argv 0]]] \n] {
  if {[regexp {\{[ \t]+(dg-[-a-z]+[ \t]+.*)[ \t]+\}} $line -> directive]} { eval $directive }
}
exit 2
