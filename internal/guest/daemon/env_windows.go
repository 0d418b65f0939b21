package daemon

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/windows"
)

// mergeEnv merges lists of NAME=value, in which the case of a name means nothing.
// The result is sorted, as Windows requires.
func mergeEnv(base, overrides []string) (env []string) {
	byName := map[string]string{}
	for _, variable := range slices.Concat(base, overrides) {
		if variable == "" {
			continue
		}
		// The search skips the first character, since the name for a drive's current directory starts with "=".
		if i := strings.IndexByte(variable[1:], '='); i >= 0 {
			byName[strings.ToUpper(variable[:1+i])] = variable
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		env = append(env, byName[name])
	}
	return env
}

func getEnv(env []string, name string) string {
	for _, variable := range env {
		if key, value, _ := strings.Cut(variable, "="); strings.EqualFold(key, name) {
			return value
		}
	}
	return ""
}

// lookPath finds a program by the PATH and PATHEXT in env. Unlike cmd.exe it
// tries workDir last, so that a file there cannot stand in for a system program.
func lookPath(name string, env []string, workDir string) (string, error) {
	extensions := filepath.SplitList(cmp.Or(getEnv(env, "PATHEXT"), ".COM;.EXE;.BAT;.CMD"))
	if filepath.Ext(name) != "" {
		extensions = append([]string{""}, extensions...)
	}
	for _, candidate := range candidatePaths(name, env, workDir) {
		path := joinWorkDir(workDir, candidate)
		for _, extension := range extensions {
			if info, err := os.Stat(path + extension); err == nil && !info.IsDir() {
				// Abs also drops final dots and spaces, which would hide that this is a batch file.
				return filepath.Abs(path + strings.ToLower(extension))
			}
		}
	}
	return "", windows.ERROR_FILE_NOT_FOUND
}

// candidatePaths lists where a program may be, without its extension.
func candidatePaths(name string, env []string, workDir string) (paths []string) {
	if strings.ContainsAny(name, `\/:`) {
		return []string{name}
	}
	for _, dir := range append(filepath.SplitList(getEnv(env, "PATH")), workDir) {
		if dir != "" {
			paths = append(paths, dir+`\`+name)
		}
	}
	return paths
}

// joinWorkDir returns what path means to a process whose current directory is workDir.
func joinWorkDir(workDir, path string) string {
	switch {
	case filepath.VolumeName(path) != "":
		return path
	case path != "" && os.IsPathSeparator(path[0]):
		return filepath.VolumeName(workDir) + path
	default:
		return workDir + `\` + path
	}
}
