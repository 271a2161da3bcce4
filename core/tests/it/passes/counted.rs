//! Which loops count as counted.

use vulkhlo_core::passes::{counted_loop, simplify};

use super::{read, with_symbol};

/// The trips of a loop from `start`, while `i DIRECTION limit`, in steps of `step`. The limit rides in the state.
fn trips(ty: &str, start: i64, direction: &str, limit: &str, step: i64) -> Option<String> {
    let tuple = format!("({ty}[], {ty}[], f32[77])");
    let state = format!(
        "s = {tuple} parameter(0)
         i = get-tuple-element(s), index=0
         limit = get-tuple-element(s), index=1"
    );
    let module = read(&format!(
        "condition {{ {state}\n more = compare(i, limit), direction={direction} }}
         body {{
           {state}
           x = get-tuple-element(s), index=2
           step = {ty}[] constant({step})
           next = add(step, i)
           y = reverse(x), dimensions={{0}}
           t = {tuple} tuple(next, limit, y)
         }}
         main {{
           x = f32[77] parameter(0)
           data = {ty}[] parameter(1)
           start = {ty}[] constant({start})
           limit = {ty}[] {limit}
           init = {tuple} tuple(start, limit, x)
           last = {tuple} while(init), condition=condition, body=body
         }}"
    ));
    let module = simplify(&with_symbol(&module, "n", 77)).unwrap();
    let counted = module.entry().iter().find_map(|(id, _)| counted_loop(&module, module.entry(), id))?;
    assert_eq!(counted.index, 0);
    Some(counted.trips().to_string())
}

#[test]
fn bounds_may_be_constants_or_sizes() {
    assert_eq!(trips("s32", 0, "LT", "constant(100)", 1).unwrap(), "100");
    assert_eq!(trips("s64", -5, "LE", "constant(100)", 5).unwrap(), "22");
    assert_eq!(trips("u8", 0, "LT", "constant(255)", 1).unwrap(), "255");
    assert_eq!(trips("s32", 0, "LT", "constant(77)", 1).unwrap(), "n");
}

#[test]
fn near_misses_are_not_counted() {
    assert_eq!(trips("s32", 0, "LT", "copy(data)", 1), None);
    assert_eq!(trips("s32", 0, "NE", "constant(100)", 3), None);
    assert_eq!(trips("s32", 0, "LT", "constant(100)", -1), None);
    assert_eq!(trips("u8", 0, "LE", "constant(255)", 1), None);
    assert_eq!(trips("s8", 0, "LT", "constant(127)", 2), None);
}
