//! What is made once: pipelines, recordings and memory.

use vulkhlo_compiler::plan::Home;
use vulkhlo_core::Dim;
use vulkhlo_core::collectives::Alone;
use vulkhlo_vulkan::{Counters, Device, Executable, Feature};

use super::support::*;

/// `x + 3 * (x + 1) + 2`, through the arena, at any length.
fn two_kernels(device: &Device) -> Executable {
    let (mut p, n) = (Planner::new(device), Dim::symbol("n"));
    let (input, temporary, output) = (p.input(&n, Home::Input), p.buffer(&n, Home::Arena), p.output(&n));
    let steps = vec![p.set(&temporary, &[&input], 1), p.set(&output, &[&input, &temporary], 2)];
    p.load(device, steps)
}

fn check(executable: &Executable, first: u32, count: u32) {
    let input: Vec<_> = (first..first + count).collect();
    assert_eq!(run(executable, &input), input.iter().map(|x| 4 * x + 5).collect::<Vec<_>>());
}

#[test]
fn executables_and_sizes_share_pipelines() {
    let device = open(&options(None));
    let executables = [(); 2].map(|()| two_kernels(&device));
    assert_eq!((executables[0].kernel_count(), device.counters().pipelines_created), (2, 2));
    for length in 0..50 {
        check(&executables[length as usize % 2], 7, length * 37);
    }
    assert_eq!(device.counters().pipelines_created, 2);
    assert_eq!(device.counters().idle_arenas, 1);
}

#[test]
fn a_repeated_run_allocates_and_records_nothing() {
    // The longer tensors then have a block each.
    let mut options = options(None);
    options.restrict = Some(|target| target.caps.max_allocation_bytes = 1 << 20);
    let device = open(&options);
    let executable = two_kernels(&device);
    for length in [100, 100_000] {
        let input = upload(&device, &vec![1; length]);
        let mut held = Vec::new();
        let mut run_twice = || (0..2).for_each(|_| held = executable.execute([&input], &mut Alone).unwrap());
        run_twice();
        let made = |counters: Counters| (counters.device_allocations, counters.recordings, counters.bytes_reserved);
        let before = made(device.counters());
        run_twice();
        assert_eq!(made(device.counters()), before);
        assert!(download(&held[0]).iter().all(|&word| word == 9));
    }
}

#[test]
fn eight_threads_share_an_executable_in_flat_memory() {
    let devices = both_devices().into_iter().chain([discrete_without(&[Feature::Pointers])]);
    for (device, runs) in devices.zip([1250, 100, 100]) {
        let executable = &two_kernels(&device);
        std::thread::scope(|scope| {
            for thread in 0..8 {
                scope.spawn(move || (0..runs).for_each(|run| check(executable, thread * runs + run, 1 + run % 3 * 30)));
            }
        });
        let counters = device.counters();
        assert!(counters.idle_arenas <= 8 && counters.device_allocations <= 2, "{counters:?}");
        // With pointers, each thread may also have a table for each size.
        let allocations = if device.target().takes_pointers() { 3 + 3 } else { 3 };
        assert!(counters.peak_bytes_in_use <= 8 * allocations * 256, "{counters:?}");
    }
}

#[test]
fn a_damaged_pipeline_cache_is_rebuilt() {
    let folder = tempfile::tempdir().unwrap();
    let mut options = options(None);
    options.cache_dir = Some(folder.path().join("new"));
    let compile_and_run = || check(&two_kernels(&open(&options)), 0, 10);
    compile_and_run();
    let files: Vec<_> =
        std::fs::read_dir(folder.path().join("new")).unwrap().map(|file| file.unwrap().path()).collect();
    let [file] = &files[..] else { panic!("the cache is {files:?}") };
    compile_and_run();

    std::fs::write(file, "damaged").unwrap();
    compile_and_run();
    assert!(std::fs::read(file).unwrap().starts_with(b"vulkhlo pipelines"));

    options.cache_dir = Some(file.join("under a file"));
    check(&two_kernels(&open(&options)), 0, 10);
}

#[test]
fn one_device_can_be_presented_as_several() {
    let mut options = options(None);
    options.device_count = Some(3);
    assert_eq!(Device::list_with(&options).unwrap().len(), 3);
    check(&two_kernels(&Device::open_with(2, &options).unwrap()), 0, 10);
    assert!(Device::open_with(3, &options).unwrap_err().to_string().contains("no Vulkan device 3"));
}
