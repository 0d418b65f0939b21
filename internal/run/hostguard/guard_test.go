package hostguard

import (
	"fmt"
	"testing"
	"time"

	"paddock/internal/backendkit/optional"
)

func TestTheBoxThatTriesToTakeEverythingIsStopped(t *testing.T) {
	for _, test := range []struct {
		resource   optional.Resource
		free, rate int64
	}{
		{optional.Disk, gib, 2 * gib}, {optional.Disk, gib, 20 * mib}, {optional.Disk, 100 * gib, gib},
		{optional.Memory, 16 * gib, 6 * gib}, {optional.Processes, 30_000, 15_000}, {optional.Inodes, 400_000, 100_000},
	} {
		t.Run(fmt.Sprint(test), func(t *testing.T) {
			simulate(t, test.resource, test.free, func(t *testing.T, m *fakeMachine) {
				hog, neighbour, idle := m.start("hog"), m.start("neighbour"), m.start("idle")
				together(func() { hog.grow(2*test.free, test.rate) }, func() {
					if !neighbour.grow(test.free/20, max(test.free/300, 500)) {
						t.Error("the neighbour was refused")
					}
				})
				hog.want(scored)
				neighbour.want(untouched)
				idle.want(untouched)
				if lowest := read(m, &m.lowest); lowest == 0 || lowest > test.free/4 {
					t.Errorf("the least that was free is %d", lowest)
				}
			})
		})
	}
}

func TestAJobThatFitsIsLeftAlone(t *testing.T) {
	simulate(t, optional.Disk, gib, func(_ *testing.T, m *fakeMachine) {
		b := m.start("job")
		for range 3 {
			b.grow(700*mib, gib)
			pause()
			b.release()
		}
		b.want(untouched)
		b.grow(2*gib, gib)
		b.want(scored)
	})
}

func TestAnOutsidersUseStopsNobody(t *testing.T) {
	for _, resource := range []optional.Resource{optional.Disk, optional.Memory} {
		simulate(t, resource, 4*gib, func(_ *testing.T, m *fakeMachine) {
			large, small := m.start("large"), m.start("small")
			large.grow(2*gib, gib)
			pause()
			outsider := &fakeBox{machine: m}
			together(func() { outsider.grow(1900*mib, 200*mib) }, func() { small.grow(20*mib, 2*mib) })
			pause()
			large.want(untouched)
			small.want(untouched)
		})
	}
}

func TestALargeButQuietBoxIsNotTheCulprit(t *testing.T) {
	for held, outcome := range map[int64]string{300 * mib: scored, 730 * mib: fault} {
		simulate(t, optional.Disk, gib, func(_ *testing.T, m *fakeMachine) {
			quiet := m.start("quiet")
			quiet.grow(held, 500*mib)
			pause()
			late := m.start("late")
			late.grow(gib, 200*mib)
			quiet.want(untouched)
			late.want(outcome)
		})
	}
}

func TestBoxesThatCrowdEachOtherOutAreNotScored(t *testing.T) {
	simulate(t, optional.Memory, 16*gib, func(t *testing.T, m *fakeMachine) {
		a, b, c := m.start("a"), m.start("b"), m.start("c")
		together(func() { a.grow(7*gib, 1200*mib) }, func() { b.grow(7*gib, gib) }, func() { c.grow(7*gib, gib) })
		a.want(fault)
		b.want(untouched)
		c.want(untouched)
		if read(m, &m.lowest) == 0 {
			t.Error("memory ran out")
		}
	})
}

func TestASandboxCannotSplitTheBlameAmongItsBoxes(t *testing.T) {
	simulate(t, optional.Disk, gib, func(_ *testing.T, m *fakeMachine) {
		first := m.start("first")
		beside := func(b *fakeBox) { b.sandbox = first.sandbox }
		second, idle := m.start("second", beside), m.start("idle", beside)
		together(func() { first.grow(gib, 300*mib) }, func() { second.grow(gib, 300*mib) })
		first.want(scored)
		second.want(scored)
		idle.want(untouched)
	})
}

func TestABoxThatIsSlowToMeasureHoldsUpNobody(t *testing.T) {
	simulate(t, optional.Disk, gib, func(_ *testing.T, m *fakeMachine) {
		slow := m.start("slow", func(b *fakeBox) { b.measureTime = time.Minute })
		hog := m.start("hog")
		hog.grow(gib, gib)
		hog.want(scored)
		slow.want(untouched)
	})
}

func TestSparseFilesDoNotDrawTheBlame(t *testing.T) {
	simulate(t, optional.Disk, gib, func(_ *testing.T, m *fakeMachine) {
		sparse := m.start("sparse", func(b *fakeBox) {
			b.holes = 1000 * gib
			b.limit = 32 * gib
		})
		hog := m.start("hog")
		hog.grow(gib, gib)
		hog.want(scored)
		sparse.want(untouched)
	})
}

func TestAFullDiskIsAFaultForAllButTheCulprit(t *testing.T) {
	for name, fill := range map[string]func(*fakeBox){
		"at one stroke":              func(b *fakeBox) { b.take(2 * gib) },
		"before it could be stopped": func(b *fakeBox) { b.grow(2*gib, gib) },
		"and emptied again right away": func(b *fakeBox) {
			b.grow(2*gib, gib)
			b.release()
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, optional.Disk, gib, func(t *testing.T, m *fakeMachine) {
				hog := m.start("hog", func(b *fakeBox) { b.stopTime = time.Second })
				sibling := m.start("sibling", func(b *fakeBox) { b.sandbox = hog.sandbox })
				neighbour := m.start("neighbour")
				fill(hog)
				hog.want(scored)
				neighbour.want(fault)
				sibling.want(untouched)

				// The scorer's box has the same files, and needs a little room.
				revived := m.start("hog", func(b *fakeBox) {
					b.sandbox = hog.sandbox
					b.held = read(m, &hog.held)
				})
				if !revived.grow(8*mib, 8*mib) {
					t.Error("the scorer found no room")
				}
				revived.want(untouched)
			})
		})
	}
}

func TestACulpritThatRemovesItsFileBeforeItIsMeasuredIsStillScored(t *testing.T) {
	simulate(t, optional.Disk, gib, func(_ *testing.T, m *fakeMachine) {
		hog := m.start("hog", func(b *fakeBox) { b.measureTime = 100 * time.Millisecond })
		neighbour := m.start("neighbour")
		hog.grow(600*mib, 200*mib)
		pause()
		hog.take(gib)
		together(func() { neighbour.want(fault) }, func() {
			time.Sleep(time.Millisecond)
			hog.release()
		})
		hog.want(scored)
	})
}

func TestADiskThatAnOutsiderFilledIsAFaultEvenAfterwards(t *testing.T) {
	simulate(t, optional.Disk, gib, func(_ *testing.T, m *fakeMachine) {
		b := m.start("running")
		b.grow(100*mib, gib)
		taken := m.take(gib)
		time.Sleep(200 * time.Millisecond)
		m.take(-taken)
		pause()
		b.want(fault)
		m.start("later").want(untouched)
	})
}

func TestABoxIsHeldToItsOwnDiskLimit(t *testing.T) {
	simulate(t, optional.Disk, 1000*gib, func(t *testing.T, m *fakeMachine) {
		limited := func(b *fakeBox) { b.limit = 32 * gib }
		over, under := m.start("over", limited), m.start("under", limited)
		together(func() { over.grow(100*gib, gib) }, func() { under.grow(31*gib, gib) })
		over.want(scored)
		under.want(untouched)
		if held := read(m, &over.held); held > 35*gib {
			t.Errorf("it got %d GiB", held/gib)
		}
	})
}

func TestAnIdleGuardDoesNextToNothing(t *testing.T) {
	simulate(t, optional.Disk, 100*gib, func(t *testing.T, m *fakeMachine) {
		b := m.start("idle")
		time.Sleep(time.Minute)
		polls := read(m, &m.polls)
		if measurements := read(m, &m.measurements); polls > 65 || measurements > 0 {
			t.Errorf("in a minute it took %d polls and %d measurements", polls, measurements)
		}
		b.sandbox.Close()
		time.Sleep(time.Minute)
		if more := read(m, &m.polls) - polls; more > 1 {
			t.Errorf("with no boxes it took %d polls", more)
		}
	})
}
