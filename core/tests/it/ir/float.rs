use vulkhlo_core::ir::Element;
use vulkhlo_core::{bf16, f16};

#[test]
fn formats_have_their_known_extremes() {
    use Element::*;
    for (element, largest, smallest) in [
        (F8E5M2, 57344.0, -16),
        (F8E4M3, 240.0, -9),
        (F8E3M4, 15.5, -6),
        (F8E4M3Fn, 448.0, -9),
        (F8E4M3Fnuz, 240.0, -10),
        (F8E4M3B11Fnuz, 30.0, -13),
        (F8E5M2Fnuz, 57344.0, -17),
        (F8E8M0Fnu, 2f64.powi(127), -127),
    ] {
        let format = element.format().unwrap();
        let positive: Vec<_> = (0..256).map(|bits| format.decode(bits)).filter(|x| x.is_finite() && *x > 0.0).collect();
        assert_eq!((positive[0], positive[positive.len() - 1]), (2f64.powi(smallest), largest), "{element}");
        assert!(positive.iter().all(|&x| format.decode(format.encode(x)) == x), "{element}");
        assert!(!format.decode(format.encode(largest * 2.0)).is_finite(), "{element}");
    }
}

#[test]
fn rounding_agrees_with_the_machine_and_with_half() {
    let mut rng = fastrand::Rng::with_seed(1);
    let encode = |element: Element, x: f64| element.format().unwrap().encode(x);
    for _ in 0..50_000 {
        // Clearing low bits makes ties common.
        let wide = f64::from_bits(rng.u64(..) << rng.u32(..44) >> 12 | rng.u64(860..1160) << 52)
            * rng.choice([1.0, -1.0]).unwrap();
        let single = wide as f32;
        assert_eq!(encode(Element::F64, wide), wide.to_bits());
        assert_eq!(encode(Element::F32, wide), u64::from(single.to_bits()), "{wide:e}");
        assert_eq!(encode(Element::F16, single.into()), u64::from(f16::from_f32(single).to_bits()), "{single:e}");
        assert_eq!(encode(Element::Bf16, single.into()), u64::from(bf16::from_f32(single).to_bits()), "{single:e}");
    }
}
