//! Clients, buffers and executables.

use vulkhlo::ElementType::{F32, Pred};
use vulkhlo::{DeviceOptions, Literal, PjRtBuffer, PjRtClient, PjRtLoadedExecutable, Result, XlaBuilder};

use crate::support::{array, assert_close, assert_fails, clients, counting, trace};

fn values(buffer: &PjRtBuffer) -> Vec<f32> {
    buffer.to_literal_sync().unwrap().to_vec().unwrap()
}

/// Adds its second argument to its first, which it uses up.
fn accumulate(client: &PjRtClient) -> Result<PjRtLoadedExecutable> {
    let builder = XlaBuilder::new("accumulate");
    let sum = (builder.parameter(0, F32, &[2], "total")? + builder.parameter(1, F32, &[2], "step"))?;
    builder.setup_alias(0, 0);
    builder.tuple(&[sum])?.build()?.compile(client)
}

#[test]
fn a_donated_buffer_is_used_up() -> Result<()> {
    for client in clients() {
        let (executable, upload) =
            (accumulate(client)?, |x: &[f32]| client.buffer_from_host_buffer(x, &[x.len()], None));
        let (total, step) = (upload(&[10., 20.])?, upload(&[1., 2.])?);
        assert_fails(executable.execute_b(&[&total, &upload(&[1.])?]), &["parameter 1 (step)", "f32[2]", "f32[1]"]);

        let next = executable.execute_b(&[&total, &step])?.remove(0).remove(0);
        assert_eq!((values(&next), values(&step)), (vec![11., 22.], vec![1., 2.]));
        assert_fails(total.to_literal_sync(), &["donated"]);
        assert_fails(executable.execute_b(&[&total, &step]), &["argument 0", "donated"]);
        assert_eq!(values(&executable.execute_b(&[&next, &next])?[0][0]), [22., 44.]);

        let literal = counting(&[2]);
        assert_eq!(values(&executable.execute(&[&literal, &literal])?[0][0]), [2., 4.]);
        assert_close(&literal, &counting(&[2]));
    }
    Ok(())
}

#[test]
fn an_alias_must_fit() {
    let alias = |output, parameter| {
        trace(&[counting(&[2])], |x| {
            x[0].builder().setup_alias(output, parameter);
            x[0].builder().tuple(&[x[0].reduce_sum(&[0], false)?])
        })
    };
    assert_fails(alias(0, 0), &["output 0 is f32[]", "f32[2]"]);
    assert_fails(alias(1, 0), &["output 1"]);
    assert_fails(alias(0, -1), &["parameter -1"]);
}

#[test]
fn tuples_are_flattened_both_ways() -> Result<()> {
    let inputs = [Literal::tuple(vec![counting(&[1]), Literal::tuple(vec![counting(&[2])])])];
    let swap = trace(&inputs, |x| x[0].builder().tuple(&[x[0].get_tuple_element(1)?, x[0].get_tuple_element(0)?]))?;
    for client in clients() {
        let outputs = client.compile(&swap)?.execute(&inputs)?;
        assert_eq!(outputs[0].iter().map(values).collect::<Vec<_>>(), [vec![1., 2.], vec![1.]]);
    }
    Ok(())
}

#[test]
fn buffers_are_checked_and_read_in_part() -> Result<()> {
    for client in clients() {
        let buffer = client.buffer_from_host_buffer(&[1i16, 2, 3, 4, 5, 6], &[2, 3], None)?;
        let mut part = [0i16; 2];
        buffer.copy_raw_to_host_sync(&mut part, 3)?;
        assert_eq!(part, [4, 5]);
        assert_fails(buffer.copy_raw_to_host_sync(&mut part, 5), &["s16[2,3]"]);
        assert_fails(buffer.copy_raw_to_host_sync(&mut [0f32], 0), &["s16", "f32"]);
        assert_fails(client.buffer_from_host_buffer(&[1f32], &[2], None), &["f32[2]"]);

        let flags = client.buffer_from_host_raw_bytes(Pred, &[0, 7], &[2], None)?;
        assert_eq!(flags.to_literal_sync()?.to_vec::<bool>()?, [false, true]);
    }
    Ok(())
}

#[test]
fn a_program_runs_where_its_arguments_are() -> Result<()> {
    let mut options = DeviceOptions::from_env()?;
    options.device_count = Some(2);
    let client = PjRtClient::vulkan(&options)?;
    let (executable, second) = (accumulate(&client)?, client.devices()[1]);
    let upload = |client: &PjRtClient| client.buffer_from_host_literal(None, &counting(&[2]));

    let (first, foreign) = (upload(&client)?, upload(&clients()[0])?);
    assert_fails(executable.execute_b(&[&first, &foreign]), &["argument 1", "another client"]);
    let moved = [first.copy_to_device(second)?, foreign.copy_to_device(second)?];
    assert_fails(executable.execute_b(&[&first, &moved[1]]), &["vulkan:1", "copy_to_device"]);
    let sum = executable.execute_b(&moved)?.remove(0).remove(0);
    assert_eq!((sum.device().id(), values(&sum)), (1, vec![2., 4.]));
    Ok(())
}

#[test]
fn eight_threads_share_a_client_in_flat_memory() -> Result<()> {
    const THREADS: usize = 8;
    const RUNS: usize = 10_000;
    let client = PjRtClient::gpu(1.0, false)?;
    let centre = |x: &[vulkhlo::XlaOp]| (&x[0] * &x[0])? - x[0].reduce_sum(&[0], true);
    let executable = trace(&[counting(&[3])], centre)?.compile(&client)?;
    let work = |thread: usize, runs: usize| {
        for run in 0..runs {
            let (a, b) = (thread as f32, run as f32);
            let output = &executable.execute(&[array(&[3], &[a, b, 1.])]).unwrap()[0][0];
            assert_eq!(values(output), [a * a, b * b, 1.].map(|square| square - (a + b + 1.)));
        }
    };
    let device = client.devices()[0].vulkan()?.unwrap();
    let memory_after = |runs: usize| {
        std::thread::scope(|scope| (0..THREADS).for_each(|n| drop(scope.spawn(move || work(n, runs / THREADS)))));
        device.counters().bytes_reserved
    };
    let warm = memory_after(RUNS / 10);
    // A thread that found every pooled arena taken may still add one.
    assert!(memory_after(RUNS) <= 2 * warm);
    drop(executable);
    device.trim();
    assert_eq!(device.counters().bytes_in_use, 0);
    Ok(())
}
