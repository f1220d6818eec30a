from tests.support.routes import python


def test_damaged_dumps_end_in_a_result_or_a_clear_error():
    python("from tests.support.dump_mutants import survive; assert survive(range(1000)) > 20")
