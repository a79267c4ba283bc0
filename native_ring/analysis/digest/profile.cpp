#include "analysis/digest/profile.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "analysis/digest/silences.hpp"
#include "analysis/nearly_sorted.hpp"

namespace hrrs {
namespace {

constexpr size_t kMostParentless = 1024;
// A step's number rises by at most this much at once, which keeps keys within an int64 and their
// shifts small.
constexpr int64_t kMostNumber = int64_t(1) << 40;

constexpr auto ends_first = [](const DigestSpan& a, const DigestSpan& b) {
  return a.end != b.end ? a.end < b.end : a.start > b.start;
};

int precedence(Role role) {
  return role == Role::step ? 3 : role == Role::collective ? 2 : role == Role::named_wait;
}

}  // namespace

void Profile::finish() {
  settle(pending_.size());
  pending_ = {};
  stacks_ = {};
  if (cadence_ || names_used_.empty()) return;
  const int64_t length = settled_until_ - first_start_;
  periods_.add({0, 0, 0, first_start_, length, length, waited_, doubtful_, 0,
                loaded_before(kLatestTime), 0, take_self_times()});
}

void Profile::choose_cadence() {
  const int present = cadence_ ? precedence(cadence_->role) : least_precedence_ - 1;
  struct Candidate {
    const DigestSpan* first;
    int64_t count;
  };
  std::map<std::pair<uint32_t, uint32_t>, Candidate> candidates;
  for (const DigestSpan& span : pending_) {
    if (precedence(span.role) <= present) continue;
    const std::pair key{span.channel, span.channel ? 0 : span.name};
    ++candidates.try_emplace(key, &span, 0).first->second.count;
  }
  if (candidates.empty()) return;
  const auto merit = [&](const auto& entry) {
    const auto& [first, count] = entry.second;
    // A collective that comes only a few times, as at start-up, cuts nothing.
    const bool recurs = first->role == Role::step || count >= 8;
    return std::tuple(recurs, precedence(first->role), fitness_(*first), count);
  };
  const auto best = std::ranges::max_element(candidates, {}, merit);
  if (!std::get<0>(merit(*best))) return;
  const DigestSpan& span = *best->second.first;
  cadence_ = {span.role, span.name, span.channel, span.lane};
  periods_.clear();
  period_start_.reset();
  last_number_ = -1, key_offset_ = 0;
}

bool Profile::ends_period(const DigestSpan& span) const {
  if (!cadence_ || span.role != cadence_->role) return false;
  if (span.role == Role::collective) return span.channel == cadence_->channel;
  // A step span that encloses other steps, or runs beside one, does not end a period.
  return span.name == cadence_->name &&
         (!period_start_ || span.start + (span.end - span.start) / 2 >= *period_start_);
}

void Profile::settle(size_t count_to_settle) {
  sort_nearly_sorted(pending_, ends_first);
  if (waits_and_steps_ && (!cadence_ || cadence_->role != Role::step)) choose_cadence();

  const std::span spans(pending_.data(), waits_and_steps_ ? pending_.size() : 0);
  const Waits waits(spans);
  const Silences silences(spans);
  const auto wait_until = [&](int64_t time) {
    waited_ += waits.between(settled_until_, time);
    doubtful_ += silences.doubtful_between(settled_until_, time, waits);
    settled_until_ = std::max(settled_until_, time);
  };
  if (cadence_ && !period_start_) {
    // What comes before the first step, or the first round's end, is start-up.
    const auto first =
        std::ranges::find_if(pending_, [&](const DigestSpan& span) { return ends_period(span); });
    earlier_start_ = settled_until_ = first->role == Role::step ? first->start : first->end;
    period_start_ = settled_until_;
    waited_ = doubtful_ = covered_ = 0;
    loads_.clear();
    take_self_times();
  }
  for (size_t index = 0; index < count_to_settle; ++index) {
    const DigestSpan& span = pending_[index];
    waits_and_steps_ -= is_wait_or_step(span.role);
    if (period_start_ && span.end <= earlier_start_) continue;
    first_start_ = std::min(first_start_, span.start);
    if (is_wait(span.role)) {
      count(span.name, waits.share_of(index));
    } else if (span.role != Role::step) {
      add_work(span, waits);
    }
    if (ends_period(span) && span.end > *period_start_) {
      wait_until(span.end);
      end_period(span);
    }
  }
  if (count_to_settle) wait_until(pending_[count_to_settle - 1].end);
  pending_.erase(pending_.begin(), pending_.begin() + count_to_settle);
}

void Profile::add_work(const DigestSpan& span, const Waits& waits) {
  const int64_t length = span.end - span.start;
  if (span.role == Role::gpu_work) return count(span.name, length);
  if (span.lane >= stacks_.size()) stacks_.resize(span.lane + 1);
  std::vector<Finished>& stack = stacks_[span.lane];
  const int64_t worked = length - waits.between(span.start, span.end);
  int64_t self = worked;
  for (; !stack.empty() && stack.back().start >= span.start; stack.pop_back())
    self = std::max<int64_t>(self - stack.back().worked, 0);
  stack.push_back({span.start, worked});
  if (stack.size() > kMostParentless) {
    // Joined in pairs, the older ones still add up for a parent that comes much later.
    for (size_t pair = 0; pair < kMostParentless / 4; ++pair)
      stack[pair] = {stack[2 * pair].start,
                     saturated_sum(stack[2 * pair].worked, stack[2 * pair + 1].worked)};
    stack.erase(stack.begin() + kMostParentless / 4, stack.begin() + kMostParentless / 2);
  }
  // A span around many steps, such as an epoch, belongs to none of them.
  if (period_start_ && span.start < earlier_start_) return;
  count(span.name, self);
  if (cadence_ && span.lane == cadence_->lane) covered_ = saturated_sum(covered_, self);
  // Another thread that loads ahead holds nothing up.
  if (span.loads && (cadence_ ? span.lane == cadence_->lane : span.on_main_thread))
    add_load(span.start, worked);
}

void Profile::add_load(int64_t start, int64_t worked) {
  while (!loads_.empty() && loads_.back().start >= start) loads_.pop_back();
  if (loads_.size() == kMostParentless) loads_ = {{loads_[0].start, loaded_before(kLatestTime)}};
  loads_.push_back({start, worked});
}

int64_t Profile::loaded_before(int64_t time) const {
  int64_t loaded = 0;
  for (const Finished& load : loads_) {
    if (load.start < time) loaded = saturated_sum(loaded, load.worked);
  }
  return loaded;
}

void Profile::end_period(const DigestSpan& span) {
  const int64_t length = span.end - *period_start_;
  const int64_t unnamed = std::max<int64_t>(length - waited_ - covered_, 0);
  count(kNoSpan, unnamed);
  const bool numbered = span.number >= 0 && span.number < kMostNumber;
  const int64_t number = numbered ? span.number : last_number_ + 1;
  // Steps may count from the start again in each epoch.
  if (number <= last_number_) key_offset_ += last_number_ + 1 - number;
  key_offset_ %= kMostNumber << 20;
  last_number_ = number;
  const int64_t inside = span.role == Role::step ? std::min(span.end - span.start, length) : length;
  periods_.add({number + key_offset_, number, 1, *period_start_, length, inside,
                std::exchange(waited_, 0), std::exchange(doubtful_, 0), unnamed,
                std::min(loaded_before(kLatestTime), length),
                std::min(loaded_before(span.start), length - inside), take_self_times()});
  loads_.clear();
  earlier_start_ = *std::exchange(period_start_, span.end);
  covered_ = 0;
}

void Profile::count(uint32_t name, int64_t ns) {
  if (name >= self_times_.size()) self_times_.resize(name + 1);
  SelfTime& time = self_times_[name];
  if (!time.calls++) names_used_.push_back(name);
  time.ns = saturated_sum(time.ns, ns);
}

std::vector<SelfTime> Profile::take_self_times() {
  std::ranges::sort(names_used_);
  std::vector<SelfTime> times;
  for (const uint32_t name : names_used_) {
    times.push_back(std::exchange(self_times_[name], {}));
    times.back().name = name;
  }
  names_used_.clear();
  return times;
}

}  // namespace hrrs
