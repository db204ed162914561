import signal

# A shell's background jobs ignore SIGINT, and so would the children that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
