"""What both databases must do alike with rules."""

from onceper.model.rules import RuleRow, occurrence
from onceper.store.names import PauseRow


def add(store, id, next_at, name="report", **columns):
    rule = RuleRow(id, name, None, 1, '"é"', "@hourly", "UTC", "none", 0, 0, 0, next_at, None)._replace(**columns)
    return rule if store.rules.add(store.database.write, rule) else None


def due(store, by):
    return [one.rule.id for one in store.rules.due(by, 10)]


def test_a_key_is_one_rules_within_its_name(store):
    assert add(store, "1", 5, key="ada") and add(store, "2", 5, "other", key="ada")
    assert not add(store, "3", 5, key="ada")
    assert [rule.id for rule in store.rules.find(store.database.read, 10, key_prefix="a")] == ["1", "2"]


def test_due_rules_come_oldest_first_without_those_that_are_paused(store):
    for id, next_at, name in [("1", 7, "report"), ("2", 5, "report"), ("3", 11, "report"), ("4", 6, "held")]:
        add(store, id, next_at, name)
    add(store, "5", None, state="paused")
    store.names.pause([PauseRow("held", "scheduling", 0, "ada")])
    assert (due(store, 10), store.rules.first_due(), store.rules.first_due(7)) == (["2", "1"], 5, 11)


def test_a_rule_that_was_edited_since_it_was_read_is_neither_moved_on_nor_given_its_job(store):
    edited, untouched = add(store, "1", 5), add(store, "2", 5)
    assert store.rules.replace(store.database.write, edited._replace(payload="1"))
    assert not store.rules.replace(store.database.write, edited)
    jobs = [occurrence(rule, 5, 6) for rule in (edited, untouched)]
    assert store.rules.advance([rule._replace(next_at=99) for rule in (edited, untouched)], jobs, []) == {"2"}
    assert (store.jobs.existing([job.key for job in jobs]), due(store, 10)) == ({jobs[1].key}, ["1"])


def test_only_a_rule_that_may_not_overlap_is_ever_busy(store):
    rules = [add(store, "1", 5, overlap=0), add(store, "2", 5), add(store, "3", 5, overlap=0)]
    store.rules.advance(rules, [occurrence(rule, 5, 6) for rule in rules[:2]], [])
    assert store.rules.busy(store.database.read, ["1", "2", "3"]) == {"1": True, "3": False}
