use vulkhlo_core::hlo;
use vulkhlo_core::ir::{Builder, CompId, Dim, Element, InstrId, Module, Op, SliceAxis, TensorType, Type, verify};

/// The module that applies `op` to `f32[n]`.
fn on_vector(op: Op) -> vulkhlo_core::Result<Module> {
    let mut builder = Builder::new("main");
    let x = builder.parameter(TensorType::new(Element::F32, [Dim::symbol("n")]))?;
    let root = builder.add(op, &[x])?;
    Module::new("m", vec![builder.finish(root)?]).checked()
}

#[test]
fn a_bound_on_a_symbol_is_proved_refused_or_left_to_run_time() {
    let n = Dim::symbol("n");
    let slice = |start: Dim, limit: Dim| on_vector(Op::Slice(vec![SliceAxis { start, limit, stride: Dim::ONE }]));
    let conditions =
        |module: Module| module.constraints.iter().map(|c| format!("{} {:?}", c.value, c.relation)).collect::<Vec<_>>();
    assert!(conditions(slice(Dim::ZERO, n.clone()).unwrap()).is_empty());
    assert!(slice(Dim::ZERO, &n + 1).unwrap_err().to_string().contains("must be at most n, but is n + 1"));
    assert_eq!(conditions(slice(2.into(), n.clone()).unwrap()), ["n - 2 IsNotNegative"]);
    let reshape = on_vector(Op::Reshape { dims: vec![Dim::symbol("m"), 2.into()] });
    assert_eq!(conditions(reshape.unwrap()), ["n - 2*m IsZero"]);
}

#[test]
fn the_verifier_finds_each_broken_invariant() {
    let text = "f { x = f32[] parameter(0) }\nmain { x = f32[] parameter(0)\ny = call(x), to_apply=f }";
    let check = |damage: fn(&mut Module), expected: &str| {
        let mut module = hlo::read_text(text, "m.hlo").unwrap();
        damage(&mut module);
        let error = verify(&module).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    };
    check(
        |m| m.computations[1].instrs[1].operands[0] = InstrId::new(1),
        "m.hlo:3:1: call %y: an operand is not defined",
    );
    check(|m| m.computations[1].instrs[1].op = Op::Call(CompId::new(1)), "a computation that is not defined before it");
    check(|m| m.computations[1].instrs[1].ty = Type::Token, "its type is token[], but its operands give f32[]");
    check(|m| m.computations[0].parameters.clear(), "does not list its parameter 0");
    check(|m| m.computations[1].parameters.push(InstrId::new(1)), "lists a parameter that it does not have");
    check(|m| m.computations[0].root = InstrId::new(9), "has no root");
    check(|m| m.entry = CompId::new(2), "no entry computation");
    check(|m| m.replicas = 0, "at least one replica");
}

#[test]
fn tuples_cannot_double_without_end() {
    let mut builder = Builder::new("main");
    let first = builder.parameter(Type::Token).unwrap();
    let error = (0..64).try_fold(first, |half, _| builder.add(Op::Tuple, &[half, half])).unwrap_err();
    assert!(error.to_string().contains("members in a tuple"), "{error}");
}
