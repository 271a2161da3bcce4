//! Which of a device's queues to use.

use ash::vk::{self, QueueFlags};
use vulkhlo_compiler::target::{ForcedProfile, Target};

use super::Physical;
use crate::device::queue::Queues;
use crate::device::{DeviceOptions, Feature};

/// The family that computes, and one that only transfers if there is one.
pub(super) fn families(all: &[vk::QueueFamilyProperties]) -> Option<(u32, Option<u32>)> {
    let numbered = || (0..).zip(all.iter().map(|family| family.queue_flags));
    // A queue without graphics does not hold up the desktop.
    let computing = numbered().filter(|(_, flags)| flags.contains(QueueFlags::COMPUTE));
    let (compute, _) = computing.min_by_key(|(_, flags)| flags.contains(QueueFlags::GRAPHICS))?;
    // The queues of video engines can transfer too.
    let transfer = numbered().find(|&(_, flags)| {
        flags | QueueFlags::SPARSE_BINDING | QueueFlags::PROTECTED
            == QueueFlags::TRANSFER | QueueFlags::SPARSE_BINDING | QueueFlags::PROTECTED
    });
    Some((compute, transfer.map(|(family, _)| family)))
}

impl Physical {
    pub fn queues(&self, target: &Target, options: &DeviceOptions) -> Queues {
        let is_on = |feature| !options.disabled.contains(&feature);
        let has_timelines = self.features.timelines.timeline_semaphore != 0
            && options.profile != Some(ForcedProfile::Android)
            && is_on(Feature::TimelineSemaphores);
        // On a device that only stands for a discrete GPU, the one queue takes both parts.
        let stand_in = (options.profile == Some(ForcedProfile::Discrete)).then_some(self.queue_family);
        let is_wanted = has_timelines && target.caps.staging && is_on(Feature::TransferQueue);
        Queues {
            compute: self.queue_family,
            transfer: self.transfer_family.or(stand_in).filter(|_| is_wanted),
            has_timelines,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transfers_get_the_copy_engine_and_not_a_video_engine() {
        let chosen = |flags: &[QueueFlags]| {
            let family = |&queue_flags| vk::QueueFamilyProperties { queue_flags, ..Default::default() };
            families(&flags.iter().map(family).collect::<Vec<_>>())
        };
        let (copy, compute) = (QueueFlags::TRANSFER | QueueFlags::SPARSE_BINDING, QueueFlags::COMPUTE);
        let (general, video) = (copy | compute | QueueFlags::GRAPHICS, copy | QueueFlags::VIDEO_DECODE_KHR);
        assert_eq!(chosen(&[general, video, copy, copy | compute]), Some((3, Some(2))));
        assert_eq!(chosen(&[general, QueueFlags::SPARSE_BINDING]), Some((0, None)));
        assert_eq!(chosen(&[copy]), None);
    }
}
