//! Cooperative matrices.

use vulkhlo_compiler::shader::ir::{Code, Id, Inst};
use vulkhlo_compiler::shader::{GroupOp, MatrixTy, Ty};
use vulkhlo_core::ir::{Class, Element};

use crate::memory::{Buffer, MANY};
use crate::word::Word;
use crate::workgroup::{Workgroup, words_of};
use crate::{Counters, Fault, FaultKind};

/// The number that an element's bits stand for. Sums of 8-bit products are exact in it.
fn decode(element: Element, bits: u64) -> f64 {
    let spare = 64 - element.bits();
    match (element.format(), element.class()) {
        _ if element == Element::F32 => f32::from_bits(bits as u32).into(),
        (Some(format), _) => format.decode(bits),
        (None, Class::Signed) => ((bits << spare) as i64 >> spare) as f64,
        (None, _) => bits as f64,
    }
}

impl Workgroup<'_> {
    /// One subgroup's operation.
    pub fn matrix(
        &mut self,
        inst: &Inst,
        lanes: &[usize],
        result: &mut [Word],
        counters: &mut Counters,
    ) -> Result<(), Fault> {
        let is_uniform = |&id: &Id| lanes.iter().all(|&it| self.scalar(id, it).bits == self.scalar(id, lanes[0]).bits);
        if lanes.len() < self.lanes || inst.code != Code::MatrixMulAdd && !inst.args[1..3].iter().all(is_uniform) {
            return Err(self.site.fault(FaultKind::Divergence));
        }
        if inst.code != Code::MatrixMulAdd {
            return self.move_matrix(inst, lanes[0], result, counters);
        }
        counters.matrix_operations += 1;
        let [(a, left), (b, right), (c, sums)] = [0, 1, 2].map(|number| {
            let (ty, start) = self.matrix_of(inst.args[number], lanes[0]);
            (ty, &self.registers[inst.args[number].index()][start..][..usize::from(ty.rows) * usize::from(ty.columns)])
        });
        let (k, n, first) = (usize::from(a.columns), usize::from(b.columns), self.matrix_of(inst.args[2], lanes[0]).1);
        let [x, y] =
            [left, right].map(|words| words.iter().map(|word| decode(a.element, word.bits)).collect::<Vec<_>>());
        let is_defined = left.iter().chain(right).all(|word| word.undefined == 0);
        for (at, &old) in sums.iter().enumerate() {
            let terms = || (0..k).map(|it| (at / n * k + it, it * n + at % n));
            let sum = terms().fold(decode(c.element, old.bits), |sum, (i, j)| sum + x[i] * y[j]);
            let new = Word::new(if c.element == Element::F32 { (sum as f32).to_bits() } else { sum as i64 as u32 })
                .depending_on(old);
            result[first + at] = if is_defined {
                new
            } else {
                terms().fold(new, |new, (i, j)| new.depending_on(left[i]).depending_on(right[j]))
            };
        }
        Ok(())
    }

    /// One subgroup's reduction or conversion of an accumulator.
    pub fn transform_matrix(&self, inst: &Inst, lanes: &[usize], result: &mut [Word]) -> Result<(), Fault> {
        if lanes.len() < self.lanes {
            return Err(self.site.fault(FaultKind::Divergence));
        }
        let (MatrixTy { element, rows, columns, .. }, first) = self.place_of(inst.ty, lanes[0]);
        let (columns, number) = (usize::from(columns), |word: &Word| f32::from_bits(word.bits as u32));
        for start in (first..).step_by(columns).take(rows.into()) {
            let (row, out) =
                (&self.registers[inst.args[0].index()][start..][..columns], &mut result[start..][..columns]);
            let Code::MatrixReduce(op) = inst.code else {
                let format = element.format().ok_or_else(|| self.site.fault(FaultKind::Unsupported))?;
                let narrow = |word: &Word| Word::new(format.encode(number(word).into())).depending_on(*word);
                out.iter_mut().zip(row).for_each(|(out, word)| *out = narrow(word));
                continue;
            };
            let combine = |a: f32, b: f32| match op {
                GroupOp::Add => a + b,
                _ if b > a || b.is_nan() => b,
                _ => a,
            };
            let total = Word::new(row.iter().map(number).reduce(combine).unwrap_or_default().to_bits());
            out.fill(row.iter().fold(total, |total, &word| total.depending_on(word)));
        }
        Ok(())
    }

    /// Runs the function at `start` on each element of the matrices that it is applied to. Gives the position after that.
    ///
    /// No lane runs it for its own elements, since none is promised to.
    pub fn map_matrices(
        &mut self,
        start: usize,
        active: &[usize],
        buffers: &mut [Buffer],
        counters: &mut Counters,
    ) -> Result<usize, Fault> {
        let (insts, lanes) = (self.insts, self.lanes);
        let end = start + insts[start..].iter().take_while(|inst| inst.code != Code::Return).count();
        if self.subgroups(active).any(|subgroup| subgroup.len() < lanes) {
            return Err(self.site.fault(FaultKind::Divergence));
        }
        let (Inst { ty, args: matrices, .. }, value) = (&insts[end + 1], insts[end].args[0]);
        let (columns, words) = (usize::from(self.place_of(*ty, 0).0.columns), words_of(*ty, lanes));
        for word in 0..words {
            let place = |invocation: usize| (invocation ^ 1) * words + word;
            for (position, inst) in (start..).zip(&insts[start..end]) {
                let Code::Parameter(number) = inst.code else { continue };
                for &it in active {
                    let within = place(it) % (lanes * words);
                    self.registers[position][it] = match number as usize {
                        axis @ ..2 => Word::new([within / columns, within % columns][axis] as u32),
                        number => self.registers[matrices[number - 2].index()][place(it)],
                    };
                }
            }
            self.block(start + 1..end, active, buffers, counters)?;
            active.iter().for_each(|&it| self.registers[end + 1][place(it)] = self.scalar(value, it));
        }
        Ok(end + 2)
    }

    /// A matrix's type, and where a subgroup's starts in its register.
    fn matrix_of(&self, id: Id, first_lane: usize) -> (MatrixTy, usize) {
        self.place_of(self.insts[id.index()].ty, first_lane)
    }

    fn place_of(&self, ty: Ty, first_lane: usize) -> (MatrixTy, usize) {
        let Ty::Matrix(matrix) = ty else { unreachable!("{ty} is no matrix") };
        (matrix, first_lane * words_of(ty, self.lanes))
    }

    /// A load or a store. Hardware takes one of the array's elements from each of several lines at a time.
    fn move_matrix(
        &mut self,
        inst: &Inst,
        first_lane: usize,
        result: &mut [Word],
        counters: &mut Counters,
    ) -> Result<(), Fault> {
        let (array, column_major) = (inst.args[0].index(), inst.code == Code::MatrixLoad { column_major: true });
        let (start, stride) = (
            self.scalar(inst.args[1], first_lane).defined()? as usize,
            self.scalar(inst.args[2], first_lane).bits as usize,
        );
        let (matrix, first) =
            inst.args.get(3).map_or_else(|| self.place_of(inst.ty, first_lane), |&id| self.matrix_of(id, first_lane));
        let (columns, bits, words) =
            (usize::from(matrix.columns), matrix.element.bits() as usize, words_of(self.insts[array].ty, 1));
        let (lines, length) = if column_major { (columns, matrix.rows.into()) } else { (matrix.rows.into(), columns) };
        for unit in 0..length * bits / 32 / words {
            let elements: Vec<_> = (0..lines).map(|line| start + line * stride + unit).collect();
            elements.iter().try_for_each(|&element| self.touch_shared(array, element, MANY, inst.code))?;
            counters.count_shared(&elements, words);
        }
        for (line, number) in (0..lines).flat_map(|line| (0..length).map(move |number| (line, number))) {
            let own = first + if column_major { number * columns + line } else { line * columns + number };
            let (word, shift) = ((start + line * stride) * words + number * bits / 32, number * bits % 32);
            if let Some(stored) = inst.args.get(3) {
                self.registers[array][word] = self.registers[stored.index()][own].truncated(32);
            } else {
                let whole = self.registers[array][word];
                result[own] = Word { bits: whole.bits >> shift, undefined: whole.undefined >> shift, ..whole }
                    .truncated(bits as u32);
            }
        }
        Ok(())
    }
}
