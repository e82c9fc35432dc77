"""The opsets of a model that is made around one node."""

import onnx
from onnx import defs, helper

# That of the onnx which the compiler is built with. The installed one may be newer.
NEWEST_KNOWN = 29


def opset_imports(node: onnx.NodeProto, version: int | None) -> list[onnx.OperatorSetIdProto]:
    """`version` is that of the node's domain. By default the node means what it does in the installed onnx."""
    domain = "" if node.domain == "ai.onnx" else node.domain
    defined_in = defs.get_schema(node.op_type, domain=domain).since_version if defs.has(node.op_type, domain) else 1
    opsets = {"": min(NEWEST_KNOWN, defs.onnx_opset_version())}
    opsets[domain] = version or max(opsets.get(domain, 1), defined_in)
    return [helper.make_opsetid(*each) for each in opsets.items()]
