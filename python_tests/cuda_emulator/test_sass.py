"""How `make check-cuda` finds the loop whose instructions it counts."""

from tools import sass

BODY = ["BAR.SYNC 0x0", "@P1 LDGSTS.E.128 [R3], [R4.64]", "HMMA.16816.F32 R8, R0, R4, R8"]


def main_loop(*lines):
    code = "\n".join(f"  /*{16 * i:04x}*/   {line} ;" for i, line in enumerate(lines))
    return [each.name.partition(".")[0] for each in sass.main_loop(sass.parse(code))]


def test_the_innermost_whole_loop_is_taken():
    found = main_loop("MOV R0, RZ", *BODY, "@!P0 BRA 0x10", "STG.E [R2.64], R8", "BRA 0x0")
    assert found == ["BAR", "LDGSTS", "HMMA", "BRA"]


def test_a_loop_of_products_alone_is_not_the_main_loop():
    assert len(main_loop(*BODY, "@P0 BRA 0x20", "@P1 BRA 0x0")) == 5
    assert main_loop(*BODY, "@P0 BRA 0x20") == []


def test_code_that_was_moved_out_of_the_loop_still_counts():
    found = main_loop("@P2 BRA 0x60", *BODY, "@P0 BRA 0x0", "EXIT", "IMAD R3, R1, R2", "BRA 0x10")
    assert found.count("IMAD") == 1
