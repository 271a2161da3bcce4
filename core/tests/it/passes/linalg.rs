//! Factorizations must give their matrix back, in the interpreter and decomposed.

use vulkhlo_core::ir::{Element, Tensor};

use super::{error, lower, random_inputs, read, run, run_lowered, tensor, values};

const TYPES: [(&str, &str, f64); 3] = [("f32", "f32", 5e-6), ("c64", "f32", 5e-6), ("f64", "f64", 1e-14)];
const PRODUCT: &str = "lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={1}";

/// HLO for `{name}_h`, the adjoint of a stack of matrices.
fn adjoint(name: &str, element: &str) -> String {
    let x = format!("{name}_t = transpose({name}), dimensions={{0,2,1}}\n");
    match element.starts_with('c') {
        true => format!(
            "{x} {name}_r = real({name}_t)\n {name}_i = imag({name}_t)\n {name}_n = negate({name}_i)\n {name}_h = complex({name}_r, {name}_n)\n"
        ),
        false => format!("{x} {name}_h = copy({name}_t)\n"),
    }
}

/// The module's results come in pairs that must be close. Gives the results of both ways to run it.
fn check_pairs(text: &str, pairs: usize, limit: f64) -> [Vec<Tensor>; 2] {
    let module = read(text);
    let inputs = random_inputs(&module);
    let runs = [run(&module, &inputs), run_lowered(&module, &lower(&module), &inputs)];
    for (way, results) in runs.iter().enumerate() {
        for pair in results.chunks(2).take(pairs) {
            assert!(
                error(&pair[0], &pair[1]) <= limit,
                "way {way} is off by {:e} in {text}",
                error(&pair[0], &pair[1])
            );
        }
    }
    runs
}

#[test]
fn eigenvectors_diagonalize() {
    for ((element, real, limit), n) in TYPES.into_iter().flat_map(|ty| [1, 2, 5, 8].map(|n| (ty, n))) {
        let (matrix, lower) = (format!("{element}[2,{n},{n}]"), n % 2);
        let text = format!(
            r#"main {{
                 x = {matrix} parameter(0)
                 {} a = add(x, x_h)
                 e = ({matrix}, {real}[2,{n}]) custom-call(a), custom_call_target="Eigh", backend_config="{lower},1,100,1e-6"
                 v = get-tuple-element(e), index=0
                 w = get-tuple-element(e), index=1
                 spread = {real}[2,{n},{n}] broadcast(w), dimensions={{0,2}}
                 scales = {matrix} convert(spread)
                 scaled = multiply(v, scales)
                 {} back = {matrix} dot(scaled, v_h), {PRODUCT}
                 t = ({matrix}, {matrix}, {real}[2,{n}]) tuple(back, a, w)
               }}"#,
            adjoint("x", element),
            adjoint("v", element),
        );
        let [plain, decomposed] = check_pairs(&text, 1, limit);
        assert!(error(&decomposed[2], &plain[2]) <= limit);
        assert!(values(&plain[2]).chunks(n).all(|values| values.is_sorted()));
    }
}

#[test]
fn reflectors_times_r_give_the_matrix() {
    for ((element, _, limit), [m, n]) in
        TYPES.into_iter().flat_map(|ty| [[1, 1], [4, 4], [7, 3], [90, 67]].map(|size| (ty, size)))
    {
        let (matrix, square) = (format!("{element}[2,{m},{n}]"), format!("[2,{n},{n}]"));
        let text = format!(
            r#"main {{
                 a = {matrix} parameter(0)
                 f = ({matrix}, {element}[2,{n}]) custom-call(a), custom_call_target="Qr"
                 packed = get-tuple-element(f), index=0
                 taus = get-tuple-element(f), index=1
                 q = {matrix} custom-call(packed, taus), custom_call_target="ProductOfElementaryHouseholderReflectors"
                 top = slice(packed), slice={{[0:2],[0:{n}],[0:{n}]}}
                 i = s32{square} iota(), iota_dimension=1
                 j = s32{square} iota(), iota_dimension=2
                 upper = compare(i, j), direction=LE
                 zero = subtract(top, top)
                 r = select(upper, top, zero)
                 back = {matrix} dot(q, r), {PRODUCT}
                 t = ({matrix}, {matrix}, {matrix}, {element}[2,{n}]) tuple(back, a, packed, taus)
               }}"#
        );
        let [plain, decomposed] = check_pairs(&text, 1, limit);
        assert!(decomposed.iter().zip(&plain).all(|(found, expected)| error(found, expected) <= limit));
    }
}

#[test]
fn solves_with_a_cholesky_factor_invert_the_matrix() {
    for ((element, _, limit), lower) in TYPES.into_iter().flat_map(|ty| [(ty, true), (ty, false)]) {
        let [first, second] = if lower { ["NO_TRANSPOSE", "ADJOINT"] } else { ["ADJOINT", "NO_TRANSPOSE"] };
        let text = format!(
            "main {{
               x = {element}[2,5,20] parameter(0)
               b = {element}[2,5,3] parameter(1)
               {} a = {element}[2,5,5] dot(x, x_h), {PRODUCT}
               f = cholesky(a), lower={lower}
               y = triangular-solve(f, b), left_side=true, lower={lower}, transpose_a={first}
               z = triangular-solve(f, y), left_side=true, lower={lower}, transpose_a={second}
               back = {element}[2,5,3] dot(a, z), {PRODUCT}
               t = ({element}[2,5,3], {element}[2,5,3]) tuple(back, b)
             }}",
            adjoint("x", element)
        );
        check_pairs(&text, 1, limit);
    }
}

/// Past two blocks, with sizes that fill the last one and that do not.
#[test]
fn large_matrices_are_taken_in_blocks() {
    for ((element, _, limit), (n, lower)) in TYPES.into_iter().flat_map(|ty| [(ty, (70, true)), (ty, (96, false))]) {
        let factors = format!("({element}[1,{n},300], {element}[1,{n}])");
        let text = format!(
            r#"main {{
                 x = {element}[1,{n},300] parameter(0)
                 b = {element}[1,3,{n}] parameter(1)
                 {} a = {element}[1,{n},{n}] dot(x, x_h), {PRODUCT}
                 f = cholesky(a), lower={lower}
                 y = triangular-solve(f, b), left_side=false, lower={lower}, transpose_a=NO_TRANSPOSE
                 z = triangular-solve(f, b), left_side=false, lower={lower}, transpose_a=ADJOINT
                 wide = {factors} custom-call(x), custom_call_target="Qr"
                 t = ({element}[1,{n},{n}], {element}[1,3,{n}], {element}[1,3,{n}], {factors}) tuple(f, y, z, wide)
               }}"#,
            adjoint("x", element)
        );
        let [plain, decomposed] = check_pairs(&text, 0, limit);
        let errors: Vec<_> = decomposed.iter().zip(&plain).map(|(found, expected)| error(found, expected)).collect();
        assert!(errors.iter().all(|&error| error <= limit), "{errors:?} in {text}");
    }
}

#[test]
fn special_matrices() {
    let module = read(
        r#"main {
             a = f32[5,2,2] parameter(0)
             c = cholesky(a), lower=true
             q = (f32[5,2,2], f32[5,2]) custom-call(a), custom_call_target="Qr"
             e = (f32[5,2,2], f32[5,2]) custom-call(a), custom_call_target="Eigh", backend_config="1,1,100,1e-6"
             w = get-tuple-element(e), index=1
             t = (f32[5,2,2], (f32[5,2,2], f32[5,2]), f32[5,2]) tuple(c, q, w)
           }"#,
    );
    let lowered = lower(&module);
    // Zero, diagonal, indefinite, and with squares that overflow or vanish.
    for matrix in
        [[0.0; 4], [4.0, 0.0, 0.0, 1.0], [1.0, 2.0, 2.0, 1.0], [4e30, 1e30, 1e30, 3e30], [4e-30, 1e-30, 1e-30, 3e-30]]
    {
        let inputs = [tensor(Element::F32, &[5, 2, 2], &matrix.repeat(5))];
        for (found, expected) in run(&lowered, &inputs).iter().zip(run(&module, &inputs)) {
            assert!(error(found, &expected) <= 1e-6, "{matrix:?} gives {:?}", values(found));
        }
    }
}
