//! The SVG picture.

use vulkhlo_memplan::{Budget, Buffer, Problem};

fn picture(problem: &Problem) -> String {
    problem.to_svg(&problem.minimize(Budget::default()).unwrap().plan).unwrap()
}

#[test]
fn each_buffer_is_a_rectangle_at_its_time_and_address() {
    let buffers = [Buffer::new(0..2, 300).named("low").fixed_at(0), Buffer::new(1..4, 100), Buffer::new(1..1, 5)];
    let svg = picture(&Problem::from_iter(buffers));
    assert_eq!(svg.matches("<rect").count(), 2);
    assert!(svg.contains(r#"<rect x="90.00" y="206.00" width="540.000" height="450.000""#), "{svg}");
    assert!(svg.contains("<title>low: 300 bytes at 0, steps 0..2</title>"), "{svg}");
    assert!(svg.contains("<title>node 1: 100 bytes at 300, steps 1..4</title>"), "{svg}");
}

#[test]
fn names_stay_text() {
    let svg = picture(&Problem::from_iter([Buffer::new(0..1, 1).named("</title><script>&\"\u{1}")]));
    assert!(!svg.contains("<script") && !svg.contains('\u{1}'), "{svg}");
    assert!(svg.contains("&#60;/title&#62;&#60;script&#62;&#38;&#34;\u{fffd}"), "{svg}");
}

#[test]
fn an_empty_plan_has_finite_coordinates() {
    let svg = picture(&Problem::new());
    assert!(svg.ends_with("</svg>\n") && !svg.contains("NaN") && !svg.contains("inf"), "{svg}");
}
