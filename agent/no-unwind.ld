/* A panic aborts, so the Rust code's unwind tables are never used. They are a tenth of the binary. */
SECTIONS { /DISCARD/ : { *.rcgu.o(.eh_frame .gcc_except_table .gcc_except_table.*) } } INSERT AFTER .text;
