//! The runtime's own costs, on programs too small for their kernels to matter.

#![allow(missing_docs)]

use std::time::Duration;

use cpu_time::ThreadTime;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use vulkhlo_vulkan::{Alone, Device, DeviceBuffer, Element, Executable, Module, Tensor, read_module};

const TRIPS: u64 = 1000;

const ADD: &str = "x = f32[4] parameter(0)\n ROOT y = f32[4] add(x, x)";

/// Counts up to its input, so the host must look at each iteration's flag.
const WHILE: &str = "
more {
  state = (s32[], s32[]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  n = s32[] get-tuple-element(state), index=1
  ROOT less = pred[] compare(i, n), direction=LT
}
step {
  state = (s32[], s32[]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  n = s32[] get-tuple-element(state), index=1
  one = s32[] constant(1)
  next = s32[] add(i, one)
  ROOT result = (s32[], s32[]) tuple(next, n)
}
ENTRY main {
  n = s32[] parameter(0)
  zero = s32[] constant(0)
  start = (s32[], s32[]) tuple(zero, n)
  ROOT end = (s32[], s32[]) while(start), condition=more, body=step
}";

fn module(text: &str) -> Module {
    read_module(format!("HloModule bench\n{text}").as_bytes(), "bench.hlo").unwrap()
}

fn executions(criterion: &mut Criterion) {
    let device = Device::best().unwrap();
    let add = module(&format!("ENTRY main {{ {ADD} }}"));
    let executable = Executable::compile(&device, &add).unwrap();
    let x = Tensor::zeros(Element::F32, vec![4]).unwrap();
    // More inputs than an executable keeps recordings for.
    let inputs: Vec<_> = (0..100).map(|_| DeviceBuffer::from_tensor(&device, &x).unwrap()).collect();
    let mut rotation = inputs.iter().cycle();

    let mut group = criterion.benchmark_group("small op");
    group.bench_function("compile", |bencher| bencher.iter(|| Executable::compile(&device, &add).unwrap()));
    group.bench_function("replay", |bencher| bencher.iter(|| executable.execute([&inputs[0]], &mut Alone).unwrap()));
    group.bench_function("record", |bencher| bencher.iter(|| executable.execute(rotation.next(), &mut Alone).unwrap()));
    group.finish();

    let executable = Executable::compile(&device, &module(WHILE)).unwrap();
    let trips = DeviceBuffer::from_bytes(&device, Element::S32, Vec::new(), &(TRIPS as i32).to_le_bytes()).unwrap();
    let mut group = criterion.benchmark_group("while");
    group.throughput(Throughput::Elements(TRIPS));
    group.bench_function("iterations", |bencher| bencher.iter(|| executable.execute([&trips], &mut Alone).unwrap()));
    group.finish();
}

/// What a cached execution costs the calling thread, which should not grow with its kernels.
///
/// It is the thread's CPU time, since a driver for CPUs takes the thread's core as soon as it has work.
fn queuing(criterion: &mut Criterion) {
    let device = Device::best().unwrap();
    let zeros = Tensor::zeros(Element::F32, vec![8, 8]).unwrap();
    let inputs = [(); 2].map(|()| DeviceBuffer::from_tensor(&device, &zeros).unwrap());
    let chains = [1, 300].map(|kernels| {
        let axes = "lhs_contracting_dims={1}, rhs_contracting_dims={0}";
        let dots: String = (0..kernels).map(|n| format!("x{} = f32[8,8] dot(x{n}, x0), {axes}\n", n + 1)).collect();
        let chain = module(&format!("ENTRY main {{\nx0 = f32[8,8] parameter(0)\n{dots}}}"));
        let executable = Executable::compile(&device, &chain).unwrap();
        assert!(executable.dispatch_count() >= kernels);
        (kernels, executable)
    });
    let queue = |executable: &Executable, count: usize| {
        let start = ThreadTime::now();
        inputs.iter().cycle().take(count).for_each(|x| drop(executable.execute([x], &mut Alone).unwrap()));
        start.elapsed() / count as u32
    };
    let long = &chains[1].1;
    let mut group = criterion.benchmark_group("queue");
    for (kernels, executable) in &chains {
        let mut bench = |name: &str, once: &dyn Fn() -> Duration| {
            let run = |_| (once(), device.synchronize().unwrap()).0;
            group.bench_function(format!("{name}/{kernels} kernels"), |it| it.iter_custom(|n| (0..n).map(run).sum()));
        };
        // As in a loop that runs ahead: the device is busy, and the queue has room.
        bench("busy device", &|| (queue(long, 2), queue(executable, 8)).1);
        // The thread has just slept through the same work, whatever it queues next.
        bench("idle device", &|| (queue(long, 1), device.synchronize().unwrap(), queue(executable, 1)).2);
        // It has slept through its own last execution, so a longer one leaves it colder caches.
        bench("after its own wait", &|| queue(executable, 1));
    }
    group.finish();
}

fn transfers(criterion: &mut Criterion) {
    let device = Device::best().unwrap();
    let mut bytes = vec![1; 32 << 20];
    let upload = |bytes: &[u8]| DeviceBuffer::from_bytes(&device, Element::U8, vec![bytes.len()], bytes).unwrap();
    let buffer = upload(&bytes);

    let mut group = criterion.benchmark_group("transfer");
    group.throughput(Throughput::Bytes(bytes.len() as u64));
    group.bench_function("upload", |bencher| bencher.iter(|| upload(&bytes).wait().unwrap()));
    group.bench_function("download", |bencher| bencher.iter(|| buffer.read(0, &mut bytes).unwrap()));
    group.finish();
}

criterion_group! { name = benches; config = Criterion::default().sample_size(20); targets = executions, queuing, transfers }
criterion_main!(benches);
