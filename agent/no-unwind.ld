/* A panic aborts, so the Rust code's unwind tables are never used. They are a tenth of the binary.
   This needs GNU ld; lld does not discard them file by file. */
SECTIONS { /DISCARD/ : { *.rcgu.o(.eh_frame .gcc_except_table .gcc_except_table.*) } } INSERT AFTER .text;
