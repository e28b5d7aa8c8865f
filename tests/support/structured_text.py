"""Runs a Structured Text function block, with none of nowlab's code.

The parser is tree-sitter's grammar of the standard. The tree is translated to Python, under the
rules of a strict compiler: declared and distinct names, no mixing of types, checked array bounds.
"""

import re

import tree_sitter
import tree_sitter_iec61131_3_st

IDENTIFIER = re.compile(r"[A-Za-z](_?[A-Za-z0-9])*")
REAL = re.compile(r"[+-]?\d+\.\d+(E[+-]?\d+)?")
ZEROS = {"LREAL": "0.0", "DINT": "0", "BOOL": "False"}
NUMBERS = {"LREAL", "DINT"}
OPERATORS = {
    "+": ("({} + {})", NUMBERS),
    "-": ("({} - {})", NUMBERS),
    "*": ("({} * {})", NUMBERS),
    "MOD": ("int(fmod({}, {}))", {"DINT"}),  # it keeps the sign of the dividend
    "OR": ("({} or {})", {"BOOL"}),
    "AND": ("({} and {})", {"BOOL"}),
    "<": ("({} < {})", NUMBERS),
    "<=": ("({} <= {})", NUMBERS),
}
FUNCTIONS = {"LIMIT": "min(max({1}, {0}), {2})", "MIN": "min({}, {})", "MAX": "max({}, {})"}
FUNCTIONS["ABS"] = "abs({})"


def text(node):
    return node.text.decode().upper()


def field(node, name):
    return node.child_by_field_name(name)


def fields(node, name):
    return [one for one in node.children_by_field_name(name) if one.is_named]


class FunctionBlock:
    """Call it with inputs by name. Those that are left out keep their values, as in a PLC."""

    def __init__(self, source):
        parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_iec61131_3_st.language()))
        root = parser.parse(source.encode("ascii")).root_node
        assert not root.has_error, root
        (block,) = root.named_children
        assert block.type == "function_block_declaration"
        assert IDENTIFIER.fullmatch(text(field(block, "name")))
        self.inputs, self.outputs, self._constants = [], [], []
        self._types, self._arrays, self._memory = {}, set(), {}
        exec("from math import fmod", self._memory)
        for section in block.named_children:
            if section.type.startswith("var_"):
                self._declare(section)
        self._code = compile("\n".join(self._block(block, "body", "")), "<block>", "exec")

    def __call__(self, **given):
        assert set(given) <= set(self.inputs)
        self._memory.update({name.upper(): value for name, value in given.items()})
        exec(self._code, self._memory)
        return {name: self._memory[name.upper()] for name in self.outputs}

    def _declare(self, section):
        declarations = [one for one in section.named_children if one.type == "variable_declaration"]
        assert declarations
        for one in declarations:
            name, kind = text(field(one, "names")), field(one, "type")
            assert IDENTIFIER.fullmatch(name) and len(name) <= 32 and name not in self._types
            self._types[name] = element = text(field(kind, "element_type") or kind)
            values = [self._typed(value, element) for value in fields(one, "initial_value")]
            if bounds := field(kind, "range"):
                low, high = (int(text(field(bounds, end))) for end in ("lower", "upper"))
                values = map(eval, values or [ZEROS[element]] * (high + 1 - low))
                self._memory[name] = dict(zip(range(low, high + 1), values, strict=True))
                self._arrays.add(name)
            else:
                self._memory[name] = eval(values[0] if values else ZEROS[element])
            group = {"var_input": self.inputs, "var_output": self.outputs}.get(section.type, [])
            group.append(field(one, "names").text.decode())
            if section.type == "var_input" or text(section).startswith("VAR CONSTANT"):
                self._constants.append(name)

    def _block(self, node, name, indent):
        for one in fields(node, name):
            if one.type not in ("empty_statement", "comment"):
                yield from (indent + line for line in getattr(self, f"_{one.type}")(one))

    def _assignment_statement(self, node):
        left = field(node, "left")
        assert text(field(left, "object") or left) not in self._constants
        target, kind = self._expression(left)
        yield target  # reading it first checks an array's bounds
        yield f"{target} = {self._typed(field(node, 'right'), kind)}"

    def _if_statement(self, node):
        assert "ELSIF" not in text(node)
        yield f"if {self._typed(field(node, 'condition'), 'BOOL')}:"
        yield from self._block(node, "consequence", " ")
        if (last := node.named_children[-1]).type == "else_clause":
            yield "else:"
            yield from self._block(last, "body", " ")

    def _repeat_statement(self, node):
        yield "while True:"
        yield from self._block(node, "body", " ")
        yield f" if {self._typed(field(node, 'condition'), 'BOOL')}: break"

    def _for_statement(self, node):
        counter, start, end = (
            self._typed(field(node, name), "DINT") for name in ("control", "start", "end")
        )
        assert int(start) < int(end), "Not every compiler runs a loop of one turn."
        yield f"for {counter} in range({start}, {end} + 1):"
        yield from self._block(node, "body", " ")

    def _typed(self, node, wanted):
        code, kind = self._expression(node)
        assert kind == wanted, f"{text(node)} is {kind}, not {wanted}"
        return code

    def _expression(self, node):
        """Its Python code and its type."""
        match node.type:
            case "real_literal":
                assert REAL.fullmatch(text(node))
                return text(node), "LREAL"
            case "integer_literal":
                return text(node), "DINT"
            case "boolean_literal":
                return text(node).title(), "BOOL"
            case "identifier":
                assert text(node) not in self._arrays
                return text(node), self._types[text(node)]
            case "index_expression":
                name = text(field(node, "object"))
                return f"{name}[{self._typed(field(node, 'index'), 'DINT')}]", self._types[name]
            case "parenthesized_expression":
                return self._expression(node.named_children[0])
            case "unary_expression" if text(node).startswith("NOT"):
                return f"(not {self._typed(field(node, 'operand'), 'BOOL')})", "BOOL"
            case "binary_expression":
                left, right = field(node, "left"), field(node, "right")
                between = slice(left.end_byte - node.start_byte, right.start_byte - node.start_byte)
                form, kinds = OPERATORS[text(node)[between].strip()]
                code, kind = self._expression(left)
                assert kind in kinds
                return form.format(code, self._typed(right, kind)), "BOOL" if "<" in form else kind
            case "call_expression":
                given = [
                    self._typed(one, "LREAL") for one in field(node, "arguments").named_children
                ]
                return FUNCTIONS[text(field(node, "function"))].format(*given), "LREAL"
        raise NotImplementedError(node.type)
