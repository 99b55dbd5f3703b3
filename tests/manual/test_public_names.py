"""What is public changes only on purpose."""

from public_names import LIST, public_modules, public_names


def test_the_public_names_are_those_listed():
    listed, present = set(LIST.read_text().splitlines()), set(public_names())
    assert sorted(listed - present) == [], "these are promised, and have gone or changed"
    assert sorted(present - listed) == [], "make these private, or run tests/manual/public_names.py to promise them"


def test_a_public_module_says_what_it_exports():
    for module in public_modules():
        defined = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        unlisted = {name for name in defined if not name.startswith("_")} - set(getattr(module, "__all__", ()))
        assert not unlisted, module.__name__
