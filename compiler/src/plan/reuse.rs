//! Shrinks the arena by keeping intermediate values in the memory of outputs that are not written yet.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use vulkhlo_core::Dim;

use super::{ALIGNMENT, BufferId, Home, Plan, Step, View, lifetimes};

/// The most pairs of buffers that are compared, which keeps compile time linear in large programs.
const MAX_COMPARISONS: usize = 2_000_000;

/// A buffer of a constant size.
struct Item {
    id: BufferId,
    bytes: usize,
    life: Range<usize>,
}

struct Reused {
    output: Item,
    /// The addresses and lifetimes of its temporaries, by their first address.
    temporaries: Vec<(Range<usize>, Range<usize>)>,
}

impl Reused {
    /// Puts a temporary at the lowest offset that is free for its whole life, if there is one.
    fn insert(&mut self, temporary: &Item) -> Option<usize> {
        if temporary.life.end > self.output.life.start || temporary.bytes > self.output.bytes {
            return None;
        }
        let mut offset = 0;
        for (addresses, life) in &self.temporaries {
            if life.start < temporary.life.end
                && temporary.life.start < life.end
                && addresses.start < offset + temporary.bytes
            {
                offset = offset.max(addresses.end.next_multiple_of(ALIGNMENT));
            }
        }
        (offset <= self.output.bytes - temporary.bytes).then(|| {
            let position = self.temporaries.partition_point(|(addresses, _)| addresses.start < offset);
            self.temporaries.insert(position, (offset..offset + temporary.bytes, temporary.life.clone()));
            offset
        })
    }
}

/// Moves buffers of the arena, largest first, into outputs. They stay in the plan, but no step names them.
pub fn reuse_outputs(plan: &mut Plan) {
    let lives = lifetimes(plan);
    let items = |home: Home| {
        let at_home = plan.buffers.iter().zip(&lives).enumerate().filter(move |(_, (buffer, _))| buffer.home == home);
        at_home.filter_map(|(index, (buffer, life))| {
            let bytes = usize::try_from(buffer.bytes.as_constant()?).ok().filter(|&bytes| bytes <= usize::MAX / 4)?;
            (bytes > 0 && !life.is_empty()).then(|| Item { id: BufferId::new(index), bytes, life: life.clone() })
        })
    };
    // Outputs that are written early are filled first, which leaves the others for temporaries that stay long.
    let mut places: Vec<_> = items(Home::Output).map(|output| Reused { output, temporaries: Vec::new() }).collect();
    places.sort_by_key(|place| place.output.life.start);
    let mut temporaries: Vec<_> = items(Home::Arena).collect();
    temporaries.sort_by_key(|temporary| Reverse((temporary.bytes, temporary.life.len())));

    let (mut moves, mut comparisons) = (HashMap::new(), 0);
    for temporary in temporaries {
        comparisons += places.len() + moves.len();
        if comparisons > MAX_COMPARISONS {
            break;
        }
        let found = places.iter_mut().find_map(|place| Some((place.output.id, place.insert(&temporary)?)));
        moves.extend(found.map(|found| (temporary.id, found)));
    }
    for_each_view(&mut plan.steps, &mut |view| {
        if let Some(&(output, offset)) = moves.get(&view.buffer) {
            (view.buffer, view.offset) = (output, &view.offset + Dim::from(offset));
        }
    });
}

fn for_each_view(steps: &mut [Step], visit: &mut impl FnMut(&mut View)) {
    for step in steps {
        match step {
            Step::Dispatch(dispatch) => dispatch.views.iter_mut().for_each(&mut *visit),
            Step::Copy { from, to } => [from, to].into_iter().for_each(&mut *visit),
            Step::Repeat { body, .. } => for_each_view(body, visit),
            Step::While { condition, flag, body } => {
                for_each_view(condition, visit);
                visit(flag);
                for_each_view(body, visit);
            }
            Step::Switch { selector, branches, .. } => {
                visit(selector);
                branches.iter_mut().for_each(|branch| for_each_view(branch, visit));
            }
            Step::BySize { branches, .. } => branches.iter_mut().for_each(|branch| for_each_view(branch, visit)),
            Step::Host { operands, results, .. } => {
                operands.iter_mut().chain(results).for_each(|(view, _)| visit(view));
            }
        }
    }
}
