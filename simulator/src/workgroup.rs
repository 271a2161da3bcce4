//! One workgroup, whose active invocations take each instruction together.

use vulkhlo_compiler::plan::KernelId;
use vulkhlo_compiler::shader::ir::{self, AtomicOp, Builtin, Code, Id, Inst};
use vulkhlo_compiler::shader::{Kernel, Ty};

use crate::arithmetic::{atomic, evaluate, of_group};
use crate::memory::{Access, Buffer, History, padded};
use crate::word::{Cause, Site, Word};
use crate::{Counters, Fault, FaultKind};

/// The memory of a slot.
#[derive(Clone, Copy)]
pub struct Binding {
    pub buffer: usize,
    pub start: usize,
    pub bytes: usize,
}

pub struct Workgroup<'a> {
    pub insts: &'a [Inst],
    bindings: &'a [Binding],
    /// For each slot, how many slots further on the one is that it stands for.
    shifts: Vec<usize>,
    sizes: &'a [u32],
    size: usize,
    pub lanes: usize,
    /// For each marker of a branch or loop, the position of the next one.
    next_marker: Vec<usize>,
    /// For each invocation, the iterations of its loops so far.
    iterations: Vec<u64>,
    /// For each instruction, the words of each invocation in turn, or of each element of an array.
    pub registers: Vec<Vec<Word>>,
    /// For each shared array, those of its elements.
    histories: Vec<Vec<History>>,
    /// For each invocation, an undefined condition of a branch or loop that it is in, or else a defined word.
    control: Vec<Word>,
    number: u32,
    /// The barriers so far that order shared arrays, and those that order buffers.
    barriers: [u32; 2],
    pub site: Site,
}

impl<'a> Workgroup<'a> {
    pub fn new(id: KernelId, kernel: &'a Kernel, lanes: u32, bindings: &'a [Binding], sizes: &'a [u32]) -> Self {
        let (insts, size) = (kernel.instructions(), kernel.workgroup_size());
        let (mut next_marker, mut open) = (vec![0; insts.len()], Vec::new());
        for (position, inst) in insts.iter().enumerate() {
            if matches!(inst.code, Code::Else | Code::EndIf | Code::While | Code::EndLoop) {
                next_marker[open.pop().unwrap_or(0)] = position;
            }
            open.extend(matches!(inst.code, Code::If | Code::Else | Code::Loop | Code::While).then_some(position));
        }
        let initial = |inst: &Inst, invocation: u32| match inst.code {
            Code::Constant(bits) => Word::new(bits),
            Code::Size(position) => Word::new(sizes[position as usize]),
            Code::Builtin(Builtin::LocalId) => Word::new(invocation),
            Code::Builtin(Builtin::SubgroupId) => Word::new(invocation / lanes),
            Code::Builtin(Builtin::SubgroupLane) => Word::new(invocation % lanes),
            Code::Builtin(Builtin::SubgroupCount) => Word::new(size.div_ceil(lanes)),
            _ => Word::default(),
        };
        let register = |inst: &Inst| {
            let count = match inst.code {
                Code::Local { length: Some(length), shared } => length * if shared { 1 } else { size },
                _ => size,
            };
            (0..count * words_of(inst.ty, lanes as usize) as u32).map(|it| initial(inst, it)).collect()
        };
        Self {
            insts,
            bindings,
            shifts: vec![0; bindings.len()],
            sizes,
            size: size as usize,
            lanes: lanes as usize,
            next_marker,
            iterations: vec![0; size as usize],
            registers: insts.iter().map(register).collect(),
            histories: vec![Vec::new(); insts.len()],
            control: vec![Word::default(); size as usize],
            number: 0,
            barriers: [0; 2],
            site: Site { kernel: id.index() as u16, position: 0 },
        }
    }

    pub fn run(
        &mut self,
        number: u32,
        place: [u32; 3],
        buffers: &mut [Buffer],
        counters: &mut Counters,
    ) -> Result<(), Fault> {
        for ((inst, register), histories) in self.insts.iter().zip(&mut self.registers).zip(&mut self.histories) {
            match inst.code {
                Code::Builtin(Builtin::WorkgroupId(axis)) => register.fill(Word::new(place[axis as usize])),
                Code::Local { length, shared } => {
                    register.fill(Word::UNWRITTEN.truncated(inst.ty.bits()));
                    *histories = vec![History::default(); length.filter(|_| shared).unwrap_or(0) as usize];
                }
                _ => {}
            }
        }
        self.number = number;
        self.shifts.fill(0);
        self.iterations.fill(0);
        self.block(0..self.insts.len(), &(0..self.size).collect::<Vec<_>>(), buffers, counters)?;
        counters.serial_steps = self.iterations.iter().copied().fold(counters.serial_steps, u64::max);
        Ok(())
    }

    pub fn block(
        &mut self,
        range: std::ops::Range<usize>,
        active: &[usize],
        buffers: &mut [Buffer],
        counters: &mut Counters,
    ) -> Result<(), Fault> {
        let mut position = range.start;
        while position < range.end && !active.is_empty() {
            let inst = &self.insts[position];
            if let Code::Function(_) = inst.code {
                position = self.map_matrices(position, active, buffers, counters)?;
                continue;
            } else if !matches!(inst.code, Code::If | Code::Loop) {
                self.site.position = position as u32;
                let mut result =
                    if inst.code.is_global() { Vec::new() } else { std::mem::take(&mut self.registers[position]) };
                self.instruction(inst, active, &mut result, buffers, counters)?;
                if !result.is_empty() {
                    self.registers[position] = result;
                }
                position += 1;
                continue;
            }
            let (middle, outer) = (self.next_marker[position], self.control.clone());
            let end = self.next_marker[middle];
            if inst.code == Code::If {
                let (taken, others) = self.partition(inst.args[0], active);
                self.block(position + 1..middle, &taken, buffers, counters)?;
                self.block(middle + 1..end, &others, buffers, counters)?;
            } else {
                let mut looping = active.to_vec();
                while !looping.is_empty() {
                    looping.iter().for_each(|&it| self.iterations[it] += 1);
                    self.block(position + 1..middle, &looping, buffers, counters)?;
                    looping = self.partition(self.insts[middle].args[0], &looping).0;
                    self.block(middle + 1..end, &looping, buffers, counters)?;
                }
            }
            (self.control, position) = (outer, end + 1);
        }
        Ok(())
    }

    fn partition(&mut self, condition: Id, active: &[usize]) -> (Vec<usize>, Vec<usize>) {
        let condition = &self.registers[condition.index()];
        active.iter().for_each(|&it| self.control[it] = self.control[it].depending_on(condition[it]));
        active.iter().partition(|&&it| condition[it].bits == 1)
    }

    /// An invocation's value of a scalar.
    pub fn scalar(&self, id: Id, invocation: usize) -> Word {
        self.registers[id.index()][invocation]
    }

    pub fn subgroups<'b>(&self, active: &'b [usize]) -> impl Iterator<Item = &'b [usize]> + use<'b> {
        let lanes = self.lanes;
        active.chunk_by(move |a, b| a / lanes == b / lanes)
    }

    fn instruction(
        &mut self,
        inst: &Inst,
        active: &[usize],
        result: &mut [Word],
        buffers: &mut [Buffer],
        counters: &mut Counters,
    ) -> Result<(), Fault> {
        let (&Inst { code, ty, ref args }, site) = (inst, self.site);
        match code {
            _ if code.is_global() => {}
            // `map_matrices` has set it.
            Code::Parameter(_) => {}
            Code::SizeAt(first) => {
                for &it in active {
                    let size = self.sizes.get(first as usize + self.scalar(args[0], it).defined()? as usize);
                    result[it] = Word::new(*size.ok_or_else(|| site.fault(FaultKind::OutOfBounds))?);
                }
            }
            Code::Member { first, count, members } => {
                let number = self.scalar(args[0], active[0]).defined()?;
                if active.len() < self.size || active.iter().any(|&it| self.scalar(args[0], it).bits != number) {
                    return Err(site.fault(FaultKind::Divergence));
                } else if number >= members.into() {
                    return Err(site.fault(FaultKind::OutOfBounds));
                }
                self.shifts[first as usize..][..count as usize].fill(number as usize * count as usize);
            }
            Code::Extract(word) => {
                let (vector, words) =
                    (&self.registers[args[0].index()], words_of(self.insts[args[0].index()].ty, self.lanes));
                active.iter().for_each(|&it| result[it] = vector[it * words + word as usize]);
            }
            Code::Compose => {
                let words = words_of(ty, self.lanes);
                for &it in active {
                    (0..words).for_each(|word| result[it * words + word] = self.scalar(args[word % args.len()], it));
                }
            }
            _ if code.is_arithmetic() => {
                let [a, b, c] = [0, 1, 2].map(|number| &self.registers[args[number.min(args.len() - 1)].index()]);
                let operand = self.insts[args[0].index()].ty;
                active.iter().for_each(|&it| result[it] = evaluate(code, ty, operand, [a[it], b[it], c[it]], site));
            }
            Code::Load(access) | Code::Store(access) => {
                self.buffer_access(inst, access, active, result, buffers, counters)?
            }
            Code::Atomic(slot, _) => {
                self.buffer_access(inst, ir::Access { slot, bytes: 4 }, active, result, buffers, counters)?
            }
            Code::Get | Code::Set | Code::SharedAtomic(_) => self.local_access(inst, active, result, counters)?,
            Code::Barrier { .. } if active.len() < self.size => return Err(site.fault(FaultKind::Divergence)),
            Code::Barrier { buffers } => {
                self.control.iter().try_for_each(|condition| condition.defined().map(drop))?;
                self.barriers = [self.barriers[0] + 1, self.barriers[1] + u32::from(buffers)];
            }
            Code::SubgroupReduce(op) => {
                for lanes in self.subgroups(active) {
                    let values = lanes.iter().map(|&it| self.scalar(args[0], it));
                    let total =
                        values.reduce(|a, b| evaluate(of_group(op), ty, ty, [a, b, b], site)).unwrap_or_default();
                    lanes.iter().for_each(|&it| result[it] = total);
                }
            }
            Code::Shuffle | Code::ShuffleXor => {
                for &it in active {
                    let (selector, own) = (self.scalar(args[1], it), it % self.lanes);
                    let lane = selector.bits as usize ^ if code == Code::Shuffle { 0 } else { own };
                    let source = Some(it - own + lane)
                        .filter(|source| lane < self.lanes && active.binary_search(source).is_ok());
                    let nothing = Word { cause: Cause::Operation(site), ..Word::UNWRITTEN };
                    result[it] = source.map_or(nothing, |source| self.scalar(args[0], source)).depending_on(selector);
                }
            }
            Code::MatrixMul => {
                let ([a, b], words) = ([0, 1].map(|it| &self.registers[args[it].index()]), words_of(ty, self.lanes));
                for it in active.iter().flat_map(|it| it * words..(it + 1) * words) {
                    result[it] = evaluate(Code::Binary(ir::Binary::Mul), Ty::F32, Ty::F32, [a[it], b[it], b[it]], site);
                }
            }
            Code::MatrixReduce(_) | Code::MatrixConvert => {
                self.subgroups(active).try_for_each(|lanes| self.transform_matrix(inst, lanes, result))?;
            }
            Code::MatrixLoad { .. } | Code::MatrixStore | Code::MatrixMulAdd => {
                self.subgroups(active).try_for_each(|lanes| self.matrix(inst, lanes, result, counters))?;
            }
            _ => return Err(site.fault(FaultKind::Unsupported)),
        }
        Ok(())
    }

    fn buffer_access(
        &self,
        inst: &Inst,
        unit: ir::Access,
        active: &[usize],
        result: &mut [Word],
        buffers: &mut [Buffer],
        counters: &mut Counters,
    ) -> Result<(), Fault> {
        let (Binding { buffer, start, bytes: length }, bytes) =
            (self.bindings[unit.slot as usize + self.shifts[unit.slot as usize]], unit.bytes as usize);
        let (buffer, words, site, is_load) =
            (&mut buffers[buffer], bytes.div_ceil(4), self.site, matches!(inst.code, Code::Load(_)));
        for lanes in self.subgroups(active) {
            let mut addresses = Vec::with_capacity(lanes.len());
            for &it in lanes {
                let index = self.scalar(inst.args[0], it);
                let offset =
                    if is_load { index.bits } else { index.depending_on(self.control[it]).defined()? } as usize * bytes;
                if offset + bytes > padded(length) {
                    return Err(site.fault(FaultKind::OutOfBounds));
                }
                let is_atomic = matches!(inst.code, Code::Atomic(..));
                let access =
                    Access { workgroup: self.number, invocation: it as u32, barriers: self.barriers[1], is_atomic };
                let (address, value) =
                    (start + offset, |number: usize| self.scalar(inst.args[number.min(inst.args.len() - 1)], it));
                for word in 0..words {
                    match inst.code {
                        Code::Load(_) => {
                            result[it * words + word] =
                                buffer.load(address + 4 * word, 4, access, site).depending_on(index).truncated(32)
                        }
                        Code::Atomic(_, op) => {
                            result[it] = buffer.peek(address, 4);
                            // A narrow store is an `And` and an `Or` that leave the word's other bytes alone.
                            let kept = [(AtomicOp::And, 0xff), (AtomicOp::Or, 0)];
                            let changed = (0..4).filter(|byte| {
                                !kept.contains(&(op, value(1).bits >> (8 * byte) & 0xff))
                                    || value(1).undefined >> (8 * byte) & 0xff != 0
                            });
                            buffer.store(
                                address,
                                changed,
                                atomic(op, inst.ty, [result[it], value(1), value(2)], site),
                                access,
                                site,
                            )?;
                        }
                        _ => buffer.store(address + 4 * word, 0..bytes.min(4), value(1 + word), access, site)?,
                    }
                }
                addresses.push(address);
            }
            counters.count_buffer(addresses, bytes, !is_load);
        }
        Ok(())
    }

    fn local_access(
        &mut self,
        inst: &Inst,
        active: &[usize],
        result: &mut [Word],
        counters: &mut Counters,
    ) -> Result<(), Fault> {
        let (local, is_get) = (inst.args[0].index(), inst.code == Code::Get);
        let Inst { code: Code::Local { length, shared }, ty, .. } = self.insts[local] else {
            unreachable!("it is no local")
        };
        let words = words_of(ty, self.lanes);
        for lanes in self.subgroups(active) {
            let mut elements = Vec::new();
            for &it in lanes {
                let index = length.map_or(Word::default(), |_| self.scalar(inst.args[inst.args.len() - 1], it));
                let element = if is_get { index.bits } else { index.defined()? } as usize;
                if element >= length.unwrap_or(1) as usize {
                    return Err(self.site.fault(FaultKind::OutOfBounds));
                } else if shared {
                    self.touch_shared(local, element, it as u32, inst.code)?;
                    elements.push(element);
                }
                let first = words * if shared { element } else { element * self.size + it };
                for word in 0..words {
                    let (old, own) = (self.registers[local][first + word], it * words + word);
                    let new = || {
                        self.registers[inst.args[1].index()][own].depending_on(self.control[it]).truncated(ty.bits())
                    };
                    match inst.code {
                        Code::Get => result[own] = old.depending_on(index).truncated(ty.bits()),
                        Code::SharedAtomic(op) => {
                            (result[own], self.registers[local][first]) =
                                (old, atomic(op, ty, [old, new(), old], self.site))
                        }
                        _ => self.registers[local][first + word] = new(),
                    }
                }
            }
            counters.count_shared(&elements, ty.bits().div_ceil(32) as usize);
        }
        Ok(())
    }

    /// Notes an access to an element of a shared array, where any race is a fault at once.
    pub fn touch_shared(&mut self, array: usize, element: usize, invocation: u32, code: Code) -> Result<(), Fault> {
        let access = Access {
            workgroup: self.number,
            invocation,
            barriers: self.barriers[0],
            is_atomic: matches!(code, Code::SharedAtomic(_)),
        };
        let history = self.histories[array].get_mut(element).ok_or_else(|| self.site.fault(FaultKind::OutOfBounds))?;
        let races = match code {
            Code::Get | Code::MatrixLoad { .. } => history.read(access),
            _ => history.write(access).contains(&true),
        };
        if races { Err(self.site.fault(FaultKind::Race)) } else { Ok(()) }
    }
}

/// How many words one invocation has of a value. A subgroup's together hold a matrix, row by row.
pub fn words_of(ty: Ty, lanes: usize) -> usize {
    match ty {
        Ty::Vector(words) => words.into(),
        Ty::Matrix(matrix) => (usize::from(matrix.rows) * usize::from(matrix.columns)).div_ceil(lanes),
        _ => 1,
    }
}
