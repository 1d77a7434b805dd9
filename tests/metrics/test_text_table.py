from odtk.metrics.text_table import format_table


def test_columns_line_up_whatever_the_script_and_control_characters_are_escaped():
    rows = [("class", "n"), ("船舶", "10"), ("e\u0301", "2"), ("a\n", "3")]
    assert format_table(rows).splitlines() == ["class   n", "船舶   10", "e\u0301       2", "'a\\n'   3"]
