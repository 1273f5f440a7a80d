"""DNS responses in wire format, adapted to real parsers as docs/grammars.md describes. Read, never run."""

DNS = {
    # Counts must agree with what follows, so there are a few, each with its own alternative.
    "<start>": [
        b"<header>\x00\x01\x00\x00\x00\x00<question><record>",
        b"<header>\x00\x02\x00\x00\x00\x00<question><record><record>",
        b"<header>\x00\x03\x00\x01\x00\x00<question><record><record><record><record>",
        b"<header>\x00\x01\x00\x00\x00\x01<question><record><options>",
        b"<header>\x00\x00\x00\x00\x00\x00<question>",
    ],
    "<header>": [b"<byte><byte><flags>\x00\x01"],
    "<flags>": [b"\x81\x80", b"\x85\x80", b"\x83\x80", b"\x81\x83", b"\x81\xa0"],
    "<question>": [b"<labels>\x00<type>\x00\x01"],
    "<type>": [b"\x01", b"\x02", b"\x05", b"\x06", b"\x0c", b"\x0f", b"\x10", b"\x1c", b"\x21", b"\xff"],
    "<labels>": [b"<label>\x00", "<label><labels>"],
    "<label>": [b"\x01<letter>", b"\x03<letter><letter><letter>", b"\x04test", b"\x04_tcp", b"\x03a.b"],
    # Offset 12 holds the question's name.
    "<owner>": [b"\xc0\x0c", b"<label>\xc0\x0c", "<labels>"],
    "<record>": [b"\xc0\x0c<data>", "<owner><data>"],
    # Type, class and lifetime, then a length and that many bytes.
    "<data>": [
        b"\x00\x01<class-ttl>\x00\x04<word>",
        b"\x00\x1c<class-ttl>\x00\x10<word><word><word><word>",
        b"\x00\x02<class-ttl>\x00\x06<name6>",
        b"\x00\x05<class-ttl>\x00\x06<name6>",
        b"\x00\x0c<class-ttl>\x00\x06<name6>",
        b"\x00\x0f<class-ttl>\x00\x08<byte><byte><name6>",
        b"\x00\x10<class-ttl>\x00\x08<string4><string4>",
        b"\x00\x06<class-ttl>\x00\x20<name6><name6><word><word><word><word><word>",
        b"\x00\x21<class-ttl>\x00\x0c<word><byte><byte><name6>",
        b"\x00\x23<class-ttl>\x00\x16<word><string4><string4><string4><name6>",
        b"\x01\x01<class-ttl>\x00\x0b<byte>\x05issue<letter><letter><letter><letter>",
    ],
    "<options>": [
        b"\x00\x00\x29\x10\x00<word>\x00\x00",
        b"\x00\x00\x29\x04\xd0<word>\x00\x08\x00\x0c\x00\x04<word>",
    ],
    "<class-ttl>": [
        b"\x00\x01<word>",
        b"\x00\x01\x00\x00\x00\x3c",
        b"\x00\x01\x00\x01\x51\x80",
        b"\x00\x03<word>",
    ],
    "<name6>": [b"<string4>\xc0\x0c", b"\x04<letter><letter><letter><letter>\x00"],
    "<string4>": [b"\x03<letter><letter><letter>"],
    "<word>": ["<byte><byte><byte><byte>"],
    "<letter>": ["a", "b", "m", "x", "Z", "0", "7", "-"],
    "<byte>": [b"\x00", b"\x01", b"\x02", b"\x0a", b"\x3f", b"\x40", b"\x7f", b"\x80", b"\xc0", b"\xff"],
}
