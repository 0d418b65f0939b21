package state

import "strings"

// sandboxRecords has a record of each sandbox that the run has handed over.
func (r *Run) sandboxRecords() RecordDir { return RecordDir(r.dir).Subdir("sandboxes") }

// Save records a sandbox.
func (r *Run) Save(id string, record any) error {
	return r.sandboxRecords().WriteJSON(id+".json", record)
}

// Forget deletes a sandbox's record.
func (r *Run) Forget(id string) { r.sandboxRecords().Remove(id + ".json") }

// Records returns the readable records of a run's sandboxes.
func Records[T any](r *Run) (records []T) {
	dir := r.sandboxRecords()
	names, _ := dir.Records()
	for _, name := range names {
		var record T
		if strings.HasSuffix(name, ".json") && dir.ReadJSON(name, &record) == nil {
			records = append(records, record)
		}
	}
	return records
}
