//! Optional features: their probe, and turning them off.

use vulkhlo_core::collectives::Alone;
use vulkhlo_core::interpreter::convert;
use vulkhlo_core::ir::{Element, Tensor};
use vulkhlo_vulkan::{Device, DeviceBuffer, DeviceOptions, Executable, Feature, ForcedProfile, Target, read_module};

const SQUARE: &str = "HloModule square
ENTRY main {
  x = f16[128,128] parameter(0)
  ROOT y = f32[128,128] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}";

/// Older validation layers hide cooperative matrices, so these are without them.
fn open(change: impl FnOnce(&mut DeviceOptions)) -> Device {
    let mut options = DeviceOptions::default();
    options.profile = Some(ForcedProfile::Discrete);
    change(&mut options);
    Device::open_with(0, &options).unwrap()
}

/// Checks a matmul's result, and says whether it ran on cooperative matrices.
fn multiplies_on_matrices(device: &Device) -> bool {
    let plan = device.plan(&read_module(SQUARE.as_bytes(), "square.hlo").unwrap()).unwrap();
    let has_matrices = plan.kernels.iter().any(|kernel| kernel.has_matrices());
    let twos = convert(&Tensor::from_slice(Element::F32, vec![128, 128], &[2f32; 128 * 128]).unwrap(), Element::F16);
    let x = DeviceBuffer::from_tensor(device, &twos.unwrap()).unwrap();
    let outputs = Executable::from_plan(device, plan).unwrap().execute([&x], &mut Alone).unwrap();
    assert!(outputs[0].to_tensor().unwrap().data::<f32>().iter().all(|&sum| sum == 512.0));
    has_matrices
}

#[test]
fn matrices_are_used_where_they_are_offered_unless_they_are_disabled_or_fail_their_probe() {
    let folder = tempfile::tempdir().unwrap();
    let probes = || {
        let names = std::fs::read_dir(folder.path()).unwrap().map(|file| file.unwrap().file_name());
        names.filter(|name| name.to_string_lossy().starts_with("probe")).count()
    };
    let spoilt = open(|options| (options.spoils_probes, options.cache_dir) = (true, Some(folder.path().into())));
    let are_offered = spoilt.target().caps.cooperative_matrices.iter().any(|shape| shape.operand == Element::F16);
    let takes_pointers = spoilt.target().takes_pointers();
    assert!(!multiplies_on_matrices(&spoilt));
    assert!(!are_offered || spoilt.target().caps.cooperative_matrices.is_empty());
    assert_eq!(probes(), usize::from(are_offered) + usize::from(takes_pointers));

    assert_eq!(multiplies_on_matrices(&open(|_| ())), are_offered);
    // The verdict is remembered, so the next device runs nothing before the matmul itself.
    let second = open(|_| ());
    second.plan(&read_module(SQUARE.as_bytes(), "square.hlo").unwrap()).unwrap();
    assert_eq!(second.counters().submissions, 0);

    assert!(!multiplies_on_matrices(&open(|options| options.disabled = vec![Feature::CooperativeMatrix])));
}

#[test]
fn pointers_can_be_turned_off() {
    let device = open(|options| (options.profile, options.disabled) = (None, vec![" Pointers".parse().unwrap()]));
    assert!(!device.target().quirks.addressed_loads);
    multiplies_on_matrices(&device);
    assert!("pointer".parse::<Feature>().unwrap_err().to_string().contains("cooperative-matrix2,pointers"));
}

#[test]
fn conversions_of_halves_and_integer_dots_are_probed_where_they_are_offered() {
    let text = "main { a = s8[40,64] parameter(0)  h = f16[9] parameter(1)  wide = f32[9] convert(h)
        d = s32[40,40] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={1}
        r = (f32[9], s32[40,40]) tuple(wide, d) }";
    let uses = |spoils_probes| {
        // A process probes each feature once, and another test counts the probes of these two.
        let others = vec![Feature::CooperativeMatrix, Feature::Pointers];
        let device = open(|it| (it.spoils_probes, it.disabled) = (spoils_probes, others));
        let offered = [device.target().caps.converts_halves(), device.target().caps.integer_dots];
        let kernels = device.plan(&read_module(text.as_bytes(), "test.hlo").unwrap()).unwrap().kernels;
        (offered, [kernels.iter().any(|it| it.converts_halves()), kernels.iter().any(|it| it.has_integer_dots())])
    };
    let (offered, used) = uses(false);
    assert_eq!((used, uses(true).1), (offered, [false; 2]));
}

#[test]
fn conversions_of_halves_can_be_turned_off() {
    let promise: fn(&mut Target) =
        |target| target.caps.float16_controls = Target::built_in("nvidia").unwrap().caps.float16_controls;
    let converts =
        |disabled| open(|it| (it.restrict, it.disabled) = (Some(promise), disabled)).target().caps.converts_halves();
    assert!(converts(Vec::new()) && !converts(vec!["float16".parse().unwrap()]));
}
