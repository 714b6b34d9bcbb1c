import signal

# A shell starts a background job with SIGINT ignored, which the commands that we interrupt would inherit.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)
