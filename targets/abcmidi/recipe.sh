# abc2midi. Without -c it writes MIDI files.
unpack_source abcmidi
$CC $CFLAGS -w -DANSILIBS parseabc.c store.c genmidi.c midifile.c queues.c parser2.c stresspat.c music_utils.c \
  $LDFLAGS -lm -o "$out/program"
