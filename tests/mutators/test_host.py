"""What a plugin of each ABI receives, and what comes back."""

import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from fuzzer.base.sandbox import Sandbox
from fuzzer.mutators import abi
from fuzzer.mutators.abi import OperandKind, Operands
from fuzzer.mutators.batch import pack, unpack
from fuzzer.mutators.host import BATCH_BYTES, Abi, PluginError
from fuzzer.mutators.host_build import FLAGS, SOURCES, host_program

HEAD = '#include "frontier_mutator.h"\n#include <stdio.h>\n#include <unistd.h>\n'


def mutator(body, function="mutate"):
    parameters = "uint8_t *data, size_t size, const frontier_context *ctx"
    return f"{HEAD}size_t frontier_{function}({parameters}) {{{body}}}\n"


def sealed(payload):
    return payload + struct.pack("<I", sum(payload))


@pytest.mark.parametrize("suffix", [".c", ".rs"])
def test_the_guides_examples_do_what_they_say(load, examples, suffix):
    assert (abi.EXAMPLES / f"checksum{suffix}").read_text() in abi.guide()
    host = load(examples[suffix], slice_s=None)
    assert (host.abi, host.has_mutate, host.has_repair) == (Abi.FRONTIER, True, True)
    for seed in (b"", b"abc", b"x" * 256, b"y" * 999):
        mutants = unpack(host.mutate(seed, 100, 1))
        assert len(mutants) == 100 and len(set(mutants)) > 80
        assert all(data == sealed(data[:-4]) and len(data) <= 256 for data in mutants)
    assert unpack(host.repair(pack([b"abcd....", b"", b"ab"]))) == [sealed(b"abcd"), b"", b"ab"]
    assert host.repair(b"") == host.mutate(b"a", 0, 1) == b""
    assert host.calls == 403


def test_the_manuals_example(load):
    manual = (abi.EXAMPLES.parents[1] / "docs/mutators.md").read_text()
    host = load(manual.split("```c\n")[1].split("```")[0])
    assert unpack(host.mutate(b"a key here", 1, 1, [Operands(b"key", b"KEY")])) == [b"a KEY here"]


def test_a_batch_depends_on_its_seed_and_on_nothing_else(load, examples):
    first, second = load(examples[".c"], slice_s=None), load(examples[".rs"], slice_s=None)
    expected = first.mutate(b"0123456789", 500, 7)
    assert first.mutate(b"0123456789", 500, 8) != expected
    assert first.mutate(b"0123456789", 500, 7) == expected == second.mutate(b"0123456789", 500, 7)


def test_earlier_calls_leave_nothing_in_the_buffer(load):
    host = load(mutator("data[9] += 1; data[20] = rand(); return 21;"), slice_s=None)
    expected = host.mutate(b"a", 3, 1)
    host.mutate(b"z" * 200, 3, 2)
    assert host.mutate(b"a", 3, 1) == expected
    assert [data[:11] for data in unpack(expected)] == [b"a" + bytes(8) + b"\1\0"] * 3


SHOW_CONTEXT = {
    ".c": mutator(r"""
        char *text = (char *)data;
        text += sprintf(text, "%zu %.*s", ctx->capacity, (int)ctx->other_size, ctx->other);
        for (const frontier_operands *p = ctx->operands; p < ctx->operands + ctx->operand_count; p++)
          text += sprintf(text, "|%u %zu %zu %d %lu %lu %.1f %.1f", p->kind, p->left_size, p->right_size,
                          p->right[0], p->left_int, p->right_int, p->left_float, p->right_float);
        return ctx->context_size == sizeof *ctx ? text - (char *)data : 0;"""),
    ".rs": """mod frontier;
        frontier::export!(mutate);
        fn mutate(data: &mut Vec<u8>, ctx: &frontier::Context) -> bool {
            let mut text = format!("{} {}", ctx.capacity, String::from_utf8_lossy(ctx.other));
            for p in &ctx.operands {
                text += &format!("|{} {} {} {} {} {} {:.1} {:.1}", p.kind as u32, p.left.len(), p.right.len(),
                                 p.right[0], p.left_int, p.right_int, p.left_float, p.right_float);
            }
            *data = text.into_bytes();
            true
        }""",
}


@pytest.mark.parametrize("suffix", SHOW_CONTEXT)
def test_the_context_arrives_whole(load, suffix):
    host = load(SHOW_CONTEXT[suffix], suffix)
    operands = [
        Operands(b"\1\1", b"\xff\xff", OperandKind.INTEGER),
        Operands(struct.pack("<f", 1.5), struct.pack("<d", -2.5), OperandKind.FLOAT),
        Operands(b"", b"key" * 9999, OperandKind.MEMORY),
        Operands(b"\2" + bytes(14) + b"\7", bytes(16), OperandKind.INTEGER),
    ]
    assert unpack(host.mutate(b"", 1, 0, operands, b"other"))[0].split(b"|") == [
        b"256 other",
        b"0 2 2 255 257 65535 0.0 0.0",
        b"1 4 8 0 0 0 1.5 -2.5",
        b"2 0 4096 107 0 0 0.0 0.0",
        b"0 16 16 0 2 0 0.0 0.0",
    ]
    assert unpack(host.mutate(b"", 1, -1)) == [b"256 "]
    assert not host.has_repair and host.repair(pack([b"a"])) == pack([b"a"])


def test_calls_that_offer_nothing_are_counted_and_dropped(load):
    host = load(mutator("return frontier_below(ctx, 2) ? size : 0;"), slice_s=None)
    assert 400 < len(unpack(host.mutate(b"a", 1000, 1))) < 600
    assert host.calls == 1000


def test_a_slow_plugin_yields_the_start_of_its_batch(load):
    slow = mutator("usleep(2000); data[0] = frontier_random(ctx); return 1;")
    whole = load(slow, slice_s=None).mutate(b"a", 60, 1)
    part = load(slow, slice_s=0.01).mutate(b"a", 60, 1)
    assert len(unpack(whole)) == 60 and 0 < len(unpack(part)) <= 5 and whole.startswith(part)


@pytest.mark.parametrize("size", [1 << 20, BATCH_BYTES + 5])
def test_mutate_stops_at_a_full_buffer_and_repair_goes_on(load, size):
    host = load(mutator("return size;") + mutator("data[1] = 9; return size;", "repair"), max_size=size)
    assert 1 <= len(unpack(host.mutate(bytes(size), 100, 1))) <= 4
    inputs = [bytes([n]) * size for n in range(8)]
    assert host.repair(pack(inputs)) == pack(data[:1] + b"\x09" + data[2:] for data in inputs)


def test_a_declined_repair_leaves_the_input_as_it_came(load):
    host = load(mutator("data[0] = 0; return 0;", "repair"))
    assert not host.has_mutate and host.mutate(b"a", 5, 1) == b""
    assert host.repair(pack([b"abc"] * 70_000)) == pack([b"abc"] * 70_000)
    with pytest.raises(PluginError, match="ends inside a record"):
        host.repair(pack([b"abc"])[:-1])


def test_libfuzzer_mutators(load):
    host = load(
        """#include <stdint.h>
        #include <string.h>
        size_t LLVMFuzzerMutate(uint8_t *, size_t, size_t);
        int parse(const uint8_t *, size_t);
        int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) { return parse(data, size); }
        size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max, unsigned seed) {
          data[0] = 'M';
          return 1 + LLVMFuzzerMutate(data + 1, size - 1, max - 1);
        }
        size_t LLVMFuzzerCustomCrossOver(const uint8_t *a, size_t a_size, const uint8_t *b, size_t b_size,
                                         uint8_t *out, size_t max, unsigned seed) {
          out[0] = b[0], out[1] = a[0];
          return 2;
        }""",
        max_size=16,
        slice_s=None,
    )
    packed = host.mutate(b"0123456789", 2000, 1, other=b"X")
    mutants = unpack(packed)
    assert host.abi is Abi.LIBFUZZER and packed == host.mutate(b"0123456789", 2000, 1, other=b"X")
    assert 400 < mutants.count(b"X0") < 600
    assert len(set(mutants)) > 700 and {len(data) for data in mutants if data[:1] == b"M"} >= set(
        range(4, 17)
    )
    assert all(len(data) > 1 for data in unpack(host.mutate(b"0", 50, 1)))


def test_afl_mutators(load, tmp_path):
    host = load(
        f"""#include <stdio.h>
        #include <stdlib.h>
        typedef struct {{ char out[32]; int first, calls; }} state;
        state *afl_custom_init(void *afl, unsigned seed) {{ return calloc(1, sizeof(state)); }}
        unsigned afl_custom_fuzz_count(state *s, char *data, size_t n) {{ s->first = *data; return 2; }}
        size_t afl_custom_fuzz(state *s, char *in, size_t k, char **out, char *add, size_t n, size_t max) {{
          return sprintf(*out = s->out, "%c%d%.*s%zu", s->first, s->calls++, (int)n, add ? add : "", max);
        }}
        size_t afl_custom_post_process(state *s, char *data, size_t size, char **out) {{
          return *data == '-' ? 0 : sprintf(*out = s->out, "<%.*s>", (int)size, data);
        }}
        void afl_custom_deinit(state *s) {{ fprintf(fopen("{tmp_path}/ended", "w"), "%d", s->calls); }}""",
        sandboxed=False,
        slice_s=None,
    )
    assert unpack(host.mutate(b"a", 3, 1, other=b"+")) == [b"<a0+256>", b"<a1+256>", b"<a2+256>"]
    assert unpack(host.mutate(b"b", 1, 1)) == [b"<b3256>"]
    assert unpack(host.repair(pack([b"x", b"-", b"yz"]))) == [b"<x>", b"<yz>"]
    host.close()
    assert host.abi is Abi.AFL and (tmp_path / "ended").read_text() == "4"
    with pytest.raises(PluginError, match="closed"):
        host.mutate(b"a", 1, 1)


def test_a_host_outlives_the_thread_that_started_it(load, examples):
    with ThreadPoolExecutor(1) as pool:
        host = pool.submit(load, examples[".c"], slice_s=None).result()
    Sandbox().run(["sleep", "0.1"], timeout_s=30)
    with ThreadPoolExecutor(4) as pool:
        batches = set(pool.map(lambda _: host.mutate(b"a", 50, 1), range(40)))
    assert len(batches) == 1 and len(unpack(batches.pop())) == 50


def test_racing_builders_leave_one_host(tmp_path, monkeypatch):
    monkeypatch.setenv("FUZZER_CACHE_DIR", str(tmp_path))
    with ThreadPoolExecutor(2) as pool:
        built = set(pool.map(lambda _: host_program(Sandbox()), range(2)))
    assert built == set(tmp_path.glob("*/host")) and len(built) == 1


def test_the_host_compiles_without_warnings():
    argv = ["gcc", *FLAGS, "-Wall", "-Wextra", "-Werror", *SOURCES, "-o", "/dev/null"]
    assert subprocess.run(argv, capture_output=True, text=True).stderr == ""


def test_the_built_in_mutation_is_clean_under_sanitizers(tmp_path):
    (tmp_path / "drive.c").write_text("""#include "host.h"
        size_t LLVMFuzzerMutate(uint8_t *, size_t, size_t);
        static uint64_t state;
        const frontier_context *current_context = &(frontier_context){.random_state = &state};
        int main(void) {
          for (int i = 0; i < 200000; i++) {
            size_t capacity = 1 + i % 40;
            uint8_t *data = calloc(capacity, 1);
            size_t size = LLVMFuzzerMutate(data, frontier_below(current_context, capacity + 1), capacity);
            free(data);
            if (size < 1 || size > capacity) return 1;
          }
        }""")
    flags = [*FLAGS, "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    sources = [path for path in SOURCES if path.name in ("fuzzer_mutate.c", "havoc.c")]
    subprocess.run(["gcc", *flags, "drive.c", *sources], cwd=tmp_path, check=True)
    result = Sandbox().run([tmp_path / "a.out"], timeout_s=60)
    assert result.ok, result.output
