//! Kernels that find their tensors through a table of addresses.

use vulkhlo_compiler::plan::{Home, Step, View};
use vulkhlo_core::collectives::Alone;
use vulkhlo_core::ir::{Tensor, TensorType};
use vulkhlo_core::{Dim, interpreter};
use vulkhlo_vulkan::{Device, DeviceBuffer, Executable, Feature, ForcedProfile, Module, Target, lower};

use super::support::*;
use crate::compare::{difference, exact};
use crate::kernels::{execute, parse, small_numbers};
use crate::simulated::{simulate, targets};

/// Staged and mapped. Both take pointers, unless the driver lacks what they need.
fn gpus() -> [Device; 2] {
    [ForcedProfile::Discrete, ForcedProfile::Apple].map(|profile| {
        let device = open(&options(Some(profile)));
        assert_eq!(device.target().takes_pointers(), can_point(&device));
        device
    })
}

fn can_point(device: &Device) -> bool {
    let native = open(&options(None));
    device.target().caps.int64 && native.target().caps.buffer_addresses
}

#[test]
fn one_recording_serves_buffers_wherever_they_are() {
    for device in gpus().into_iter().chain([discrete_without(&[Feature::Pointers])]) {
        let mut p = Planner::new(&device);
        let (input, temporary) = (p.input(70, Home::Input), p.buffer(70, Home::Arena));
        let (sum, copy) = (p.output(70), p.output(70));
        let steps = vec![
            p.set(&temporary, &[&input], 1),
            p.set(&sum, &[&input, &temporary], 0),
            Step::Copy { from: input, to: copy },
        ];
        let executable = p.load(&device, steps);
        let inputs: Vec<_> = (0..50).map(|word| upload(&device, &[word; 70])).collect();
        let outputs: Vec<_> = inputs.iter().map(|input| executable.execute([input], &mut Alone).unwrap()).collect();
        assert_eq!(device.counters().recordings, if device.target().takes_pointers() { 1 } else { 50 });
        for (outputs, word) in outputs.iter().zip(0..) {
            assert_eq!([download(&outputs[0]), download(&outputs[1])], [[4 * word + 3; 70], [word; 70]]);
        }
    }
}

#[test]
fn a_kernel_takes_more_tensors_than_push_constants_hold_in_more_iterations_than_a_batch_holds() {
    const TRIPS: u32 = 150;
    for device in gpus() {
        let count = if device.target().takes_pointers() { 120 } else { 8 };
        let mut p = Planner::new(&device);
        let (inputs, sum) = (Vec::from_iter((0..count).map(|_| p.input(4, Home::Input))), p.output(4));
        let body = vec![p.add(&sum, &Vec::from_iter(&inputs), Dim::symbol("i"))];
        let steps = vec![p.set(&sum, &[], 0), repeat("i", TRIPS, body)];
        let executable = p.load(&device, steps);
        for first in [1, 1000] {
            let inputs = (first..first + count).map(|word| upload(&device, &[word; 4]));
            let each: u32 = (0..count).map(|n| (2 * n + 1) * (first + n)).sum();
            let expected = each.wrapping_mul(TRIPS).wrapping_add(TRIPS * (TRIPS - 1) / 2);
            assert_eq!(download(&executable.execute(inputs, &mut Alone).unwrap()[0]), [expected; 4]);
        }
        assert!(!device.target().takes_pointers() || device.counters().recordings == 3, "{:?}", device.counters());
    }
}

#[test]
fn copies_move_exactly_their_bytes_at_any_alignment() {
    const BYTES: usize = (64 << 20) + 100;
    let mut narrowest = options(Some(ForcedProfile::Apple));
    narrowest.restrict = Some(|target| (target.caps.storage8, target.caps.storage16) = (false, false));
    let [staged, _] = gpus();
    let short = [(0, 0, 1), (16, 32, 2069), (3, 16, 70), (32, 5, 333), (7, 9, 2)];
    for (device, cases) in [(&staged, &short[..]), (&open(&narrowest), &short), (&staged, &[(16, 32, BYTES - 43)])] {
        for &(from, to, bytes) in cases {
            let (mut p, words) = (Planner::new(device), (bytes + 43).div_ceil(4));
            let (source, target) = (p.input(words, Home::Input), p.input(words, Home::Donated));
            p.give(&target);
            let part = |whole: View, offset: usize| View { offset: offset.into(), bytes: bytes.into(), ..whole };
            let executable = p.load(device, vec![Step::Copy { from: part(source, from), to: part(target, to) }]);
            let source: Vec<_> = (0..words as u32).map(|word| word.wrapping_mul(0x9e37_79b9)).collect();
            let mut expected = vec![0xa5a5_a5a5u32; words];
            let outputs = executable.execute([upload(device, &source), upload(device, &expected)], &mut Alone).unwrap();
            bytemuck::cast_slice_mut::<_, u8>(&mut expected)[to..][..bytes]
                .copy_from_slice(&bytemuck::cast_slice(&source)[from..][..bytes]);
            assert!(download(&outputs[0]) == expected, "{bytes} bytes from {from} to {to}");
        }
    }
}

/// Each of so many tensors of three types moves towards a gradient, at a rate of its own. One more is only negated.
fn descent(tensors: usize) -> (Module, Vec<Tensor>) {
    let kinds = [("f32", "[20,33]"), ("f32", "[33]"), ("bf16", "[7]")];
    let types: String =
        kinds.iter().cycle().take(tensors).map(|(element, dims)| format!(", {element}{dims}")).collect();
    let line = |n: usize| {
        let (element, dims) = kinds[n % 3];
        format!(
            "w{n} = {element}{dims} parameter({})  g{n} = {element}{dims} parameter({})
             c{n} = {element}[] constant({})  rate{n} = {element}{dims} broadcast(c{n}), dimensions={{}}
             step{n} = multiply(g{n}, rate{n})  new{n} = subtract(w{n}, step{n})\n",
            2 * n + 1,
            2 * n + 2,
            if element == "f32" { n + 2 } else { 2 }
        )
    };
    let (lines, names): (String, String) = (0..tensors).map(|n| (line(n), format!(", new{n}"))).unzip();
    let module = parse(&format!(
        "main {{ x = s32[33] parameter(0)  y = negate(x)  {lines} all = (s32[33]{types}) tuple(y{names}) }}"
    ));
    let inputs = inputs_of(&module);
    (module, inputs)
}

fn inputs_of(module: &Module) -> Vec<Tensor> {
    let mut rng = fastrand::Rng::with_seed(1);
    let input = |ty: &TensorType| small_numbers(ty, &Default::default(), &mut rng);
    module.entry().parameter_types().flat_map(|ty| ty.leaves()).map(input).collect()
}

#[test]
fn hundreds_of_small_updates_are_one_dispatch_of_a_short_kernel() {
    let (module, inputs) = descent(300);
    let expected = interpreter::run(&module, inputs.clone(), &mut Alone).unwrap();
    for target in targets() {
        let plan = lower(&module, &target).unwrap();
        if target.takes_pointers() {
            let kernels: Vec<_> = plan.dispatches().map(|dispatch| &plan[dispatch.kernel]).collect();
            assert!(
                kernels.len() == 1 && kernels[0].has_members() && kernels[0].instructions().len() < 1000,
                "{plan:#}"
            );
        }
        assert_eq!(difference(&simulate(&module, &target, &inputs).unwrap(), &expected, exact), None);
    }
    for device in gpus().into_iter().chain([discrete_without(&[Feature::Pointers])]) {
        let executable = Executable::compile(&device, &module).unwrap();
        assert_eq!(executable.dispatch_count() == 1, device.target().takes_pointers());
        assert_eq!(difference(&execute(&executable, &inputs), &expected, exact), None);
    }
}

#[test]
fn the_merged_steps_of_an_unrolled_loop_share_a_kernel() {
    const STEPS: usize = 20;
    // Each row of two tables is made from the one before.
    let row = |n: usize, x: &str, width: usize| {
        let m = n + 1;
        format!(
            "k{x}{n} = s32[] constant({m})  s{x}{n} = slice({x}{n}), slice={{[{n}:{m}], [0:{width}]}}
             u{x}{n} = not(s{x}{n})  {x}{m} = dynamic-update-slice({x}{n}, u{x}{n}, k{x}{n}, zero)\n"
        )
    };
    let steps: String = (0..STEPS).map(|n| row(n, "x", 300) + &row(n, "y", 500)).collect();
    let module = parse(&format!(
        "main {{ x0 = s32[21,300] parameter(0)  y0 = s32[21,500] parameter(1)  zero = s32[] constant(0)
         {steps} r = (s32[21,300], s32[21,500]) tuple(x{STEPS}, y{STEPS}) }}"
    ));
    let inputs = inputs_of(&module);
    let expected = interpreter::run(&module, inputs.clone(), &mut Alone).unwrap();
    for target in targets() {
        let plan = lower(&module, &target).unwrap();
        let merged = plan.dispatches().filter(|dispatch| dispatch.info.schedule.contains(" | ")).count();
        assert!(merged >= STEPS && plan.kernel_count() <= 10, "{plan}");
        assert_eq!(difference(&simulate(&module, &target, &inputs).unwrap(), &expected, exact), None);
    }
}

#[test]
fn merging_keeps_few_temporaries_alive_at_once() {
    // Each product takes 4 MiB.
    let chain = |n| {
        format!(
            "x{n} = f32[1024,16] parameter({n})
             t{n} = f32[1024,1024] dot(x{n}, x{n}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}
             s{n} = f32[1024] reduce(t{n}, zero), dimensions={{1}}, to_apply=add\n"
        )
    };
    let (lines, names): (String, Vec<_>) = (0..100).map(|n| (chain(n), format!("s{n}"))).unzip();
    let module = parse(&format!(
        "add {{ a = f32[] parameter(0)  b = f32[] parameter(1)  r = add(a, b) }}
         ENTRY main {{ zero = f32[] constant(0)  {lines} all = ({}) tuple({}) }}",
        ["f32[1024]"; 100].join(", "),
        names.join(", ")
    ));
    let mut plan = lower(&module, &Target::built_in("nvidia").unwrap()).unwrap();
    let arena = vulkhlo_vulkan::DeviceSessionHandler::at_typical_sizes(&mut plan).unwrap();
    let bytes = arena.resolve(&Default::default()).unwrap().memory_size;
    assert!((32 << 20..=128 << 20).contains(&bytes) && plan.dispatch_count() <= 20, "{bytes} bytes for\n{plan}");
}

#[test]
fn pointers_that_fail_their_probe_give_way_to_descriptors() {
    let mut options = options(Some(ForcedProfile::Discrete));
    options.spoils_probes = true;
    let (device, (module, inputs)) = (open(&options), descent(120));
    let early = lower(&module, device.target()).unwrap();
    let expected = interpreter::run(&module, inputs.clone(), &mut Alone).unwrap();
    assert_eq!(difference(&execute(&Executable::compile(&device, &module).unwrap(), &inputs), &expected, exact), None);
    assert!(!device.target().takes_pointers());

    let inputs = inputs.iter().map(|input| DeviceBuffer::from_tensor(&device, input).unwrap());
    let refusal = Executable::from_plan(&device, early).and_then(|it| it.execute(inputs, &mut Alone)).err();
    assert_eq!(refusal.is_some_and(|error| error.to_string().contains("needs pointers")), can_point(&device));
}
