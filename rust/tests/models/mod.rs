//! ONNX models on vectors of any length. The numbers are those of the fields in onnx.proto.

use tiercel::DType;

fn number(field: u8, value: u8) -> Vec<u8> {
    vec![field << 3, value]
}

fn nested(field: u8, body: impl AsRef<[u8]>) -> Vec<u8> {
    let length = body.as_ref().len();
    [&[field << 3 | 2, length as u8 | 0x80, (length >> 7) as u8], body.as_ref()].concat()
}

fn vector(field: u8, name: &str, dtype: DType, axis: &str) -> Vec<u8> {
    let shape = nested(2, nested(1, nested(2, axis)));
    nested(field, [nested(1, name), nested(2, nested(1, [number(1, dtype as u8), shape].concat()))].concat())
}

fn input(name: &str) -> Vec<u8> {
    vector(11, name, DType::Float32, "length")
}

fn output(name: &str) -> Vec<u8> {
    vector(12, name, DType::Float32, "length")
}

fn node(result: &str, operator: &str, first: &str, second: &str) -> Vec<u8> {
    nested(1, [nested(1, first), nested(1, second), nested(2, result), nested(4, operator)].concat())
}

fn model(graph: &[Vec<u8>]) -> Vec<u8> {
    let metadata = nested(14, [nested(1, "purpose"), nested(2, "a test")].concat());
    [number(1, 10), nested(8, number(2, 21)), nested(7, graph.concat()), metadata].concat()
}

pub fn square() -> Vec<u8> {
    model(&[input("x"), node("y", "Mul", "x", "x"), output("y")])
}

pub fn scale(factor: f32) -> Vec<u8> {
    let weight = [number(1, 1), number(2, DType::Float32 as u8), nested(8, "factor"), nested(9, factor.to_le_bytes())];
    model(&[input("x"), nested(5, weight.concat()), node("y", "Mul", "x", "factor"), output("y")])
}

pub fn lookup() -> Vec<u8> {
    let table = vector(11, "table", DType::Float32, "entries");
    model(&[table, vector(11, "indices", DType::Int64, "length"), node("y", "Gather", "table", "indices"), output("y")])
}

pub fn running_sum() -> Vec<u8> {
    let nodes = [node("next", "Add", "x", "total"), node("y", "Mul", "x", "total")].concat();
    model(&[input("x"), input("total"), nodes, output("y"), output("next")])
}
