"""Pointer authentication of return addresses on AArch64.

The code is read rather than run: a signature has so few bits that a forged one would sometimes pass.
"""

import re
from collections.abc import Iterator

from fuzzer.hardening import witness
from fuzzer.hardening.build import Build
from fuzzer.hardening.checkers import Mechanism, Method, returns
from fuzzer.hardening.checkers.returns import Access
from fuzzer.hardening.objects import Function
from fuzzer.hardening.verdicts import Verdict, defect, passed, unpromised, worst

PAC = Mechanism(
    "pac",
    tuple(
        (f"-mbranch-protection={kinds}",)
        for kinds in ("standard", "pac-ret", "pac-ret+leaf", "pac-ret+b-key")
    ),
    ("-mbranch-protection", "-msign-return-address"),
    isas=("aarch64",),
)

_SIGNS = "^ (paci[ab]|hint #?2[57])"
_AUTHENTICATES = "^ (auti[ab]|reta[ab]|hint #?(29|31))"
_NO_RELOAD = "no function takes its return address back from the stack"


def _reloading(build: Build) -> Iterator[Function]:
    """The functions that must sign, since they leave through an address that was on the stack."""
    if not {"standard", "pac-ret", "non-leaf", "all"} & set(re.split("[=+]", build.choice(*PAC.prefixes))):
        return
    if returns.has_own_reload(build):
        return
    exempt = build.functions_with(r"branch-protection|sign-return-address|\b(__)?naked(__)?\b")
    for function in build.compiled:
        if function.source_name in exempt or function.is_cold:
            continue
        if any(returns.exits(build.object, function, Access.AUTHENTICATE)):
            yield function


@PAC.invariant("return-signed", Method.STATIC, "A function that spills its return address signs it.")
def return_signed(build: Build) -> Verdict:
    code, verdicts = build.object, []
    for function in _reloading(build):
        if Access.SIGN in returns.accesses(code, function):
            verdicts.append(passed(f"{function.name} signs its return address"))
            continue
        evidence = (
            f"{function.name} keeps its return address on the stack unsigned.\n{code.listing(function)}"
        )
        shown_by = witness.in_function(build.label(function), *witness.present(_SIGNS))
        if returns.unwinds(build, function):
            verdicts.append(unpromised(evidence, "__builtin_eh_return replaces that address.", shown_by))
        else:
            verdicts.append(defect(evidence, shown_by))
    return worst(verdicts, _NO_RELOAD)


@PAC.invariant(
    "return-authenticated", Method.STATIC, "A signed return address is authenticated before each return."
)
def return_authenticated(build: Build) -> Verdict:
    code, verdicts = build.object, []
    for function in _reloading(build):
        if Access.SIGN not in returns.accesses(code, function):
            continue
        bare = [way_out for way_out, safe in returns.exits(code, function, Access.AUTHENTICATE) if not safe]
        if bare and not returns.unwinds(build, function):
            claim = (
                f"{function.name} leaves with a return address from the stack that it did not authenticate."
            )
            wanted = returns.count(code, function, Access.AUTHENTICATE) + len(bare)
            shown_by = witness.in_function(build.label(function), *witness.present(_AUTHENTICATES, wanted))
            verdicts.append(defect(f"{claim}\n{code.listing(function, bare[0].address, 5)}", shown_by))
        elif not bare:
            verdicts.append(passed(f"{function.name} authenticates its return address"))
    return worst(verdicts, _NO_RELOAD)
