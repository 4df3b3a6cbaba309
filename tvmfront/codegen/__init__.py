"""From loop IR, through TVM, to machine code. Nothing else imports `tvm`."""
