//! Collectives run as often, and in the same order, after lowering.

use vulkhlo_core::collectives::Collectives;
use vulkhlo_core::ir::{Collective, Element, Module, Tensor, TensorType};
use vulkhlo_core::{Result, interpreter};

use super::{lower, read, tensor};

#[derive(Default)]
struct Recorder(Vec<f32>);

impl Collectives for Recorder {
    fn replica_id(&self) -> u32 {
        0
    }

    fn partition_id(&self) -> u32 {
        0
    }

    fn run(&mut self, _: &Collective, operand: Tensor, _: &TensorType) -> Result<Tensor> {
        self.0.extend(operand.data::<f32>());
        Ok(operand)
    }
}

fn sent(module: &Module) -> Vec<f32> {
    let mut recorder = Recorder::default();
    interpreter::run(module, vec![tensor(Element::F32, &[], &[2.0])], &mut recorder).unwrap();
    recorder.0
}

#[test]
fn unread_and_repeated_collectives_stay() {
    let module = read(
        "sum { a = f32[] parameter(0)\n b = f32[] parameter(1)\n c = add(a, b) }
         small { x = f32[] parameter(0)\n limit = f32[] constant(100)\n c = compare(x, limit), direction=LT }
         square { x = f32[] parameter(0)\n unread = f32[] all-reduce(x), to_apply=sum\n y = multiply(x, x) }
         main {
           x = f32[] parameter(0)
           first = f32[] all-reduce(x), to_apply=sum
           again = f32[] all-reduce(x), to_apply=sum
           unread = while(x), condition=small, body=square
           n = negate(x)
           last = f32[] all-reduce(n), to_apply=sum
           result = copy(x)
         }",
    );
    assert_eq!(sent(&module), [2.0, 2.0, 2.0, 4.0, 16.0, -2.0]);
    assert_eq!(sent(&lower(&module)), sent(&module));
}
