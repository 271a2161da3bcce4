use vulkhlo_core::ir::{Alias, Builder, Dim, Element, Module, Op, Tensor, TensorType};

use super::*;

fn module_of(build: impl FnOnce(&mut Builder) -> vulkhlo_core::Result<vulkhlo_core::ir::InstrId>) -> Module {
    let mut builder = Builder::new("main");
    let root = build(&mut builder).unwrap();
    Module::new("m", vec![builder.finish(root).unwrap()])
}

#[test]
fn every_op_reads_back_from_every_format() {
    for sample in [EVERY_OP, COLLECTIVES] {
        let module = read(sample);
        let text = hlo::print(&module).unwrap();
        for encoded in [text.clone().into_bytes(), binary(&module), text_proto(&module).into_bytes()] {
            assert_eq!(hlo::print(&read(&encoded)).unwrap(), text);
            assert_eq!(anonymous(read(&encoded)), anonymous(module.clone()));
        }
        let decoded = hlo::from_proto(&hlo::parse_text(sample).unwrap()).unwrap();
        assert_eq!(anonymous(decoded), anonymous(module));
    }
}

#[test]
fn callees_keep_their_roles_in_any_order() {
    let module = read(EVERY_OP);
    let callees = |name: &str| {
        let instr = module.entry().instrs.iter().find(|instr| &*instr.name == name).unwrap();
        instr.op.callees().into_iter().map(|callee| &*module[callee].name).collect::<Vec<_>>()
    };
    assert_eq!(callees("looped"), ["below_ten", "double"]);
    assert_eq!(callees("either"), ["double", "negative"]);
    assert_eq!(callees("unpooled"), ["greater", "sum"]);
}

#[test]
fn aliases_count_leaves() {
    assert_eq!(read(EVERY_OP).aliases, [Alias { input: 0, output: Some(0) }, Alias { input: 4, output: None }]);
}

#[test]
fn constants_read_back_bit_for_bit() {
    let mut rng = fastrand::Rng::with_seed(1);
    for &element in Element::ALL {
        let bytes: Vec<u8> = match (element, element.bytes()) {
            (Element::Pred, _) => vec![0, 1],
            (_, 1) => (0..=u8::MAX).collect(),
            (_, 2) => (0..=u16::MAX).step_by(7).chain([0x7c00, 0x7f80, 0x8000]).flat_map(u16::to_le_bytes).collect(),
            _ => (0..4096).map(|_| if rng.bool() { rng.u8(..) } else { [0, 0x80, 0xff][rng.usize(..3)] }).collect(),
        };
        let tensor = Tensor::from_unpacked(element, vec![1, bytes.len() / element.bytes()], &bytes).unwrap();
        let module = module_of(|b| b.add(Op::Constant(tensor), &[]));
        for encoded in [hlo::print(&module).unwrap().into_bytes(), binary(&module)] {
            assert_eq!(read(encoded).entry().instrs[0].op, module.entry().instrs[0].op, "{element}");
        }
    }
}

#[test]
fn constants_are_read_as_xla_spells_them() {
    let values = |constant: &str| run(&read(entry(&format!("c = {constant}"))), Vec::new());
    assert_eq!(
        values("f32[2,2]{0,1} constant({ {1, -2.5e1}, /*i0=1*/ {.5, inf} })")[0].data::<f32>(),
        [1.0, -25.0, 0.5, f32::INFINITY]
    );
    assert_eq!(values("f32[2] constant({-nan, nan(0x1)})")[0].data::<u32>(), [0xffc0_0000, 0x7f80_0001]);
    assert_eq!(values("bf16[] constant(3.141)")[0].data::<u16>(), [0x4049]);
    assert_eq!(values("pred[3] constant({1, false, true})")[0].data::<u8>(), [1, 0, 1]);
    assert_eq!(values("u64[] constant(18446744073709551615)")[0].data::<u64>(), [u64::MAX]);
    assert_eq!(values("s8[2,0] constant({ {}, {} })")[0].dims(), [2, 0]);
    assert_eq!(values("(s32[], (c64[])) constant(( 7, ((1, 2)) ))")[1].data::<f32>(), [1.0, 2.0]);
}

#[test]
fn what_hlo_lacks_is_spelled_with_what_it_has() {
    let module = module_of(|b| {
        b.name = "my name/1".into();
        let x = b.parameter(TensorType::new(Element::S32, [1, 2]))?;
        let wide = b.add(Op::Broadcast { dims: vec![2.into(), 3.into()], axes: vec![1, 0] }, &[x])?;
        let bound = b.add(Op::DimValue { dim: 5.into(), element: Element::S32 }, &[])?;
        b.add(Op::Clamp, &[bound, wide, wide])
    });
    let text = hlo::print(&module).unwrap();
    assert!(text.contains("%my_name_1 = s32[1,2] parameter(0)") && text.contains("s32[2] reshape("), "{text}");
    let input = Tensor::from_slice(Element::S32, vec![1, 2], &[7, 9]).unwrap();
    assert_eq!(run(&read(text), vec![input])[0].data::<i32>(), [7, 7, 7, 9, 9, 9]);
}

#[test]
fn symbolic_sizes_are_shown_but_not_exported() {
    let module = module_of(|b| b.parameter(TensorType::new(Element::F32, [Dim::symbol("n") * 2])));
    assert!(module.to_string().contains("f32[2*n] parameter(0)"));
    for error in [hlo::print(&module).unwrap_err(), hlo::to_proto(&module).unwrap_err()] {
        assert!(error.to_string().contains("the symbolic size 2*n"), "{error}");
    }
}
