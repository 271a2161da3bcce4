//! Bad modules give a place and a cause.

use super::*;

/// Instructions after two parameters, from line 5 on, and a part of the message.
const CASES: &[(&str, &str)] = &[
    ("y = f32[2,3] frobnicate(x)", "m.hlo:5:14: the op `frobnicate` is not supported"),
    ("y = f32[2,3] abs(x), saturate=true", "m.hlo:5:22: the attribute `saturate` of abs is not supported"),
    ("y = f32[2,3] abs(x), dimensions={0}", "the attribute `dimensions` of abs"),
    ("y = f32[3,2] transpose(x)", "transpose needs the attribute `dimensions`"),
    ("y = f32[2,3] reverse(x), dimensions={0}, dimensions={1}", "`dimensions` is given twice"),
    ("y = f32[2,3] abs(z)", "m.hlo:5:18: %z is not defined before it is used"),
    ("x = f32[2,3] abs(x)", "m.hlo:5:1: %x is defined twice"),
    ("y = f32[2,3] abs(x", "m.hlo:6:1: expected `,` or `)`, but found `}`"),
    ("y = f32[3,2] abs(x)", "m.hlo:5:1: %y: its shape is f32[3,2], but its operands give f32[2,3]"),
    ("y = float[2,3] abs(x)", "m.hlo:5:5: expected an element type"),
    ("y = pred[2,2] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}", "cannot be pred"),
    ("y = s1[2,3] convert(x)", "the type s1 is not supported"),
    ("y = f32[?] parameter(2)", "a dynamic size without a bound"),
    ("y = f32[] parameter(3)", "has no parameter 2"),
    ("y = f32[] parameter(1)", "parameter 1 is defined twice"),
    ("y = f32[2,3]{0,0} abs(x)", "the layout [0, 0] does not order 2 axes"),
    ("y = f32[6]{0:T(128)} bitcast(x)", "tiled layouts"),
    ("y = f32[5] bitcast(x)", "differ in size"),
    ("y = f32[40] constant({...})", "print it with large constants"),
    ("y = (f32[], f32[40]) constant((1, {...}))", "print it with large constants"),
    ("y = f32[3] constant({1, 2})", "m.hlo:5:21: the constant's shape needs 3 items here, but it has 2"),
    ("y = u8[] constant(256)", "expected a value of the type u8, but found `256)`"),
    ("y = f32[2,3] custom-call(x), custom_call_target=\"lapack_spotrf_ffi\"", "platforms=[\"vulkan\"]"),
    ("y = f32[2,3] custom-call(x), custom_call_target=\"cusolver_geqrf_ffi\"", "platforms=[\"vulkan\"]"),
    ("y = f32[2,3] custom-call(x), custom_call_target=\"mine\"", "the custom call \"mine\" is not supported"),
    ("y = f32[1,3] custom-call(x), custom_call_target=\"SPMDFullToShardShape\"", "the program of one device"),
    ("y = f32[<=2,3] set-dimension-size(x, i), dimensions={0}", "sizes cannot depend on data"),
    ("y = (f32[2,3], f32[2,3], u32[]) copy-start(x)\nz = abs(y#0)", "used before it is done"),
    ("y = f32[] call(x), to_apply=main", "the computation main is not defined before it is used"),
    ("y = abs(x) /* never closed", "m.hlo:5:12: expected an instruction"),
    ("y = abs(x), metadata={op_name=\"never closed}", "the string does not end"),
    // Shapes.
    ("y = add(x, i)", "the operands must have one type, but are f32[2,3] and s32[]"),
    ("y = add(x)", "it takes 2 operands, but has 1"),
    ("y = xor(x, x)", "it is not defined for f32"),
    ("y = select(i, x, x)", "the predicate must be pred[2,3]"),
    ("y = f64[2] bitcast-convert(x)", "the last size of f32[2,3] must be 2"),
    ("y = f32[7] reshape(x)", "f32[2,3] has 6 elements, but f32[7] has 7"),
    ("y = f32[3,2] broadcast(x), dimensions={0,1}", "axis 0 of f32[2,3] cannot become axis 0 of f32[3,2]"),
    ("y = transpose(x), dimensions={1,1}", "axis 1 is named twice"),
    ("y = reverse(x), dimensions={2}", "axis 2 is out of range for rank 2"),
    ("y = slice(x), slice={[0:2], [1:4]}", "the limit on axis 1 must be at most 3, but is 4"),
    ("y = slice(x), slice={[0:2:0], [0:3]}", "the stride on axis 0 must be at least 1, but is 0"),
    ("z = f32[] constant(0)\ny = pad(x, z), padding=-2_-1x0_0", "a size must be at least 0, but is -1"),
    ("y = concatenate(x, i), dimensions={0}", "may differ only on axis 0"),
    ("y = dynamic-slice(x, i, i), dynamic_slice_sizes={3,3}", "on axis 0 must be at most 2, but is 3"),
    ("y = dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}", "the contracting sizes"),
    ("y = cholesky(x)", "it takes square matrices"),
    ("y = fft(x), fft_type=RFFT, fft_length={4}", "the operand must be f32[2,4]"),
    ("y = (f32[2,4], s32[2,4]) topk(x), k=4", "k must be at most 3, but is 4"),
    ("y = get-tuple-element(x), index=0", "f32[2,3] has no member 0"),
];

#[test]
fn a_bad_instruction_is_refused() {
    for (instructions, expected) in CASES {
        assert_refused(entry(&format!("x = f32[2,3] parameter(0)\ni = s32[] parameter(1)\n{instructions}")), expected);
    }
}

#[test]
fn a_bad_use_of_a_computation_or_alias_is_refused() {
    for (good, bad, expected) in [
        ("condition=below_ten", "condition=double", "the condition must give pred[]"),
        ("is_stable=true, to_apply=greater", "to_apply=sum", "the computation sum must give pred[], but gives f32[]"),
        ("reduce(x, zero)", "reduce(x, i)", "the initial value must be f32[], but is s32[]"),
        ("call(i)", "call(zero)", "parameter 0 of the computation double is s32[], but is given f32[]"),
        ("slice_sizes={1,1}", "slice_sizes={1,2}", "the collapsed axis 1 must be at most 1"),
        ("scatter(x, table, e)", "scatter(x, table, cut)", "do not match the indices"),
        ("feature_group_count=2", "feature_group_count=1", "has 4 features, but the kernel takes 1 groups of 2"),
        ("{0}: (0, {}", "{1}: (0, {}", "output 1, s32[], cannot take the memory of input 0"),
        ("(3, {1})", "(3, {})", "which is not a tensor"),
        ("buffer_donor", "fast_math", "the attribute `fast_math` of a module is not supported"),
    ] {
        assert!(EVERY_OP.contains(good), "{good}");
        assert_refused(EVERY_OP.replace(good, bad), expected);
    }
}

#[test]
fn a_bad_proto_is_refused() {
    let module = read(EVERY_OP);
    let text = text_proto(&module);
    assert_refused(&binary(&module)[..900], "m.hlo: the proto is damaged or cut short");
    assert_refused(text.replace("opcode: \"fma\"", "opcode: \"fms\""), "%f: the op `fms` is not supported");
    assert_refused(text.replace("is_stable:", "is_fast:"), "the field `is_fast` of HloInstructionProto is not known");
    assert_refused(text.replace("opcode: \"dot\"", "opcode: \"dot\" sparsity_config { lhs {} }"), "`sparsity_config`");
    assert_refused(text.replace("s32s: 3", ""), "s32[4,1] takes 16 bytes, but 12 are given");
    // A module whose one instruction has the field 200.
    assert_refused(b"\x0a\x01m\x1a\x05\x12\x03\xc0\x0c\x01", "field 200 of HloInstructionProto is not known");
}
