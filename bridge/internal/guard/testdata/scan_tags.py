"""Prints, as JSON, the event tags that the installed Salt listens for and that its minion fires.

Each comes as an example tag, with the place in Salt's source. Salt is read, never imported.
"""

import ast
import importlib.util
import json
import pathlib
import re

JID = "20260101000000000001"
# The test plays the minion "me". It fires events about itself, and must not pass for another.
OWN_ID, OTHER_ID = "me", "other"
UNKNOWN = "x"
# This stands for a match that the scan cannot follow. The guard lets it pass, so a person must look.
UNREADABLE = "unreadable"

FIRING_CALLS = {"_fire_master": 1, "_fire_master_main": 1, "fire_master": 1, "ev_func": 1, "event.fire_master": 1, "event.send": 0}
WAITING_CALLS = {"get_event": 1, "iter_events": 0, "subscribe": 0, "get_returns_no_block": 0}
PATTERN_CALLS = {"fnmatch", "fnmatchcase", "match", "search", "fullmatch"}


def called_name(call):
    func = call.func
    if isinstance(func, ast.Subscript) and isinstance(func.slice, ast.Constant):
        return func.slice.value
    return getattr(func, "attr", getattr(func, "id", ""))


def argument(call, position, name):
    for keyword in call.keywords:
        if keyword.arg == name:
            return keyword.value
    return call.args[position] if position < len(call.args) else None


def is_tag(node):
    """Tells whether node holds an event's tag, going by its name."""
    return re.search(r"""(^|[._'])(m|e|event_?)?tag('\]|'(, '')?\))?$""", ast.unparse(node)) is not None


class Renderer:
    """Turns an expression into the strings that it may give."""

    def __init__(self, scopes, minion_id):
        self.scopes = scopes
        self.minion_id = minion_id

    def render(self, node, depth=0):
        if node is None or depth > 4:
            return []
        if isinstance(node, ast.Constant):
            return [node.value] if isinstance(node.value, str) else []
        if isinstance(node, (ast.Tuple, ast.List, ast.Set)):
            return [text for item in node.elts for text in self.render(item, depth)]
        if isinstance(node, ast.JoinedStr):
            return ["".join(self.part(value, depth) for value in node.values)]
        if isinstance(node, ast.FormattedValue):
            return self.render(node.value, depth)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            return [self.part(node.left, depth) + self.part(node.right, depth)]
        if isinstance(node, ast.Call):
            return self.render_call(node, depth)
        if isinstance(node, (ast.Name, ast.Attribute)):
            return [text for value in self.assigned(node) for text in self.render(value, depth + 1)]
        return []

    def render_call(self, call, depth):
        name = called_name(call)
        if name == "compile":
            return self.render(argument(call, 0, "pattern"), depth)
        if name == "format" and isinstance(call.func, ast.Attribute):
            holes = iter([self.part(arg, depth) for arg in call.args])
            return [re.sub(r"\{\w*\}", lambda _: next(holes, UNKNOWN), text) for text in self.render(call.func.value, depth)]
        if name != "tagify":
            return []
        suffix, prefix, base = argument(call, 0, "suffix"), argument(call, 1, "prefix"), argument(call, 2, "base")
        parts = suffix.elts if isinstance(suffix, (ast.List, ast.Tuple)) else [suffix]
        head = self.part(base, depth) if base else "salt"
        return ["/".join([head] + [self.part(part, depth) for part in [prefix, *parts] if part])]

    def part(self, node, depth):
        source = ast.unparse(node).lower()
        if not isinstance(node, ast.Constant) and "jid" in source:
            return JID
        if not isinstance(node, ast.Constant) and re.search(r"\bid\b|_id\b|minion\b", source):
            return self.minion_id
        if "__run_num__" in source or source == "str(ind)":
            return "0"
        return (self.render(node, depth + 1) or [UNKNOWN])[0]

    def assigned(self, node):
        name = getattr(node, "attr", getattr(node, "id", ""))
        return next((scope[name] for scope in reversed(self.scopes) if name in scope), [])


def assignments(nodes):
    found = {}
    for node in nodes:
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            found.setdefault(node.targets[0].id, []).append(node.value)
    return found


class Scanner(ast.NodeVisitor):
    def __init__(self, file, tree):
        self.file = file
        self.names = []
        self.scopes = [assignments(tree.body)]
        self.listens = set()
        self.fires = set()

    def place(self):
        return self.file + ":" + ".".join(self.names[:2])

    def enter(self, node):
        self.names.append(node.name)
        self.scopes.append(assignments(node.body if isinstance(node, ast.ClassDef) else ast.walk(node)))
        self.generic_visit(node)
        self.scopes.pop()
        self.names.pop()

    visit_ClassDef = visit_FunctionDef = visit_AsyncFunctionDef = enter

    def matches(self, node):
        """Returns the strings that node looks for in a tag."""
        render = Renderer(self.scopes, OTHER_ID).render
        if isinstance(node, ast.Compare):
            left, right = node.left, node.comparators[0]
            return render(right) if is_tag(left) else render(left) if is_tag(right) else []
        if not isinstance(node, ast.Call):
            return []
        name = called_name(node)
        owner = getattr(node.func, "value", node.func)
        if name in ("startswith", "endswith") and is_tag(owner):
            return render(node.args[0]) or [UNREADABLE]
        if name in ("split", "rsplit", "partition", "rpartition") and is_tag(owner):
            return [UNREADABLE]
        if name in PATTERN_CALLS and any(is_tag(arg) for arg in node.args):
            return [text for arg in [owner, *node.args] if not is_tag(arg) for text in render(arg)] or [UNREADABLE]
        if name in WAITING_CALLS:
            return render(argument(node, WAITING_CALLS[name], "tag"))
        return []

    def visit_BoolOp(self, node):
        tests = [self.matches(value) for value in node.values]
        if isinstance(node.op, ast.And) and sum(map(bool, tests)) > 1:
            # A letter between the parts shows a guard that takes them for whole words.
            self.listens.add((self.place(), "s".join(texts[0] for texts in tests if texts)))
            return
        self.generic_visit(node)

    def visit_Compare(self, node):
        self.listens.update((self.place(), text) for text in self.matches(node) if text)
        self.generic_visit(node)

    def visit_Call(self, node):
        name = called_name(node)
        if name in FIRING_CALLS:
            tags = Renderer(self.scopes, OWN_ID).render(argument(node, FIRING_CALLS[name], "tag"))
            self.fires.update((self.place(), tag) for tag in tags)
        self.visit_Compare(node)


def main():
    root = pathlib.Path(importlib.util.find_spec("salt").origin).parent
    listens, fires = set(), set()
    for path in sorted(root.rglob("*.py")):
        file = path.relative_to(root).as_posix()
        source = path.read_text(encoding="utf-8")
        if file.startswith("ext/") or not re.search("event|reactor", source, re.IGNORECASE) or "tag" not in source:
            continue
        tree = ast.parse(source)
        scanner = Scanner(file, tree)
        scanner.visit(tree)
        listens |= scanner.listens
        fires |= scanner.fires

    def rows(found):
        return [{"place": place, "tag": tag} for place, tag in sorted(found)]

    print(json.dumps({"listens": rows(listens), "fires": rows(fires)}))


if __name__ == "__main__":
    main()
