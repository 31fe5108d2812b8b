import java.io.IOException;
import java.net.URI;
import java.util.EnumSet;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.CreateFlag;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.XAttrSetFlag;
import org.apache.hadoop.fs.permission.AclEntry;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.ipc.RemoteException;

/** Makes calls at the edge of what is allowed, and prints what came of each. */
public class Refusals {
  interface Call {
    void make() throws IOException;
  }

  public static void main(String[] args) throws Exception {
    URI uri = URI.create(args[0]);
    FileSystem fs = FileSystem.get(uri, new Configuration());
    FileSystem first = FileSystem.get(uri, new Configuration(), "first");
    FileSystem second = FileSystem.get(uri, new Configuration(), "second");

    makeFolder(fs, "/open", 0777);
    write(first, "/open/day/a", 1);
    attempt("create beside another user", () -> write(second, "/open/day/b", 1));
    first.mkdirs(new Path("/open/made/inner"), new FsPermission((short) 0550));
    for (String folder : new String[] {"/open/day", "/open/made", "/open/made/inner"}) {
      System.out.println(folder + " " + fs.getFileStatus(new Path(folder)).getPermission());
    }
    makeFolder(fs, "/sticky", 01777);
    write(first, "/sticky/a", 1);
    attempt("delete under the sticky bit", () -> second.delete(new Path("/sticky/a"), false));

    Path folder = new Path("/d");
    Path file = write(fs, "/d/file", 10);
    Path empty = write(fs, "/d/empty", 0);
    Path sibling = write(fs, "/d/sibling", 10);
    Path elsewhere = write(fs, "/e/file", 10);
    attempt("truncate to more", () -> fs.truncate(file, 11));
    attempt("truncate a folder", () -> fs.truncate(folder, 0));
    attempt("concat nothing", () -> fs.concat(file, new Path[0]));
    attempt("concat itself", () -> fs.concat(file, new Path[] {file}));
    attempt("concat twice", () -> fs.concat(file, new Path[] {sibling, sibling}));
    attempt("concat an empty file", () -> fs.concat(file, new Path[] {empty}));
    attempt("concat from elsewhere", () -> fs.concat(file, new Path[] {elsewhere}));
    attempt("open a folder", () -> fs.open(folder).close());
    attempt("append to a folder", () -> fs.append(folder).close());
    attempt("overwrite nothing", () -> overwrite(fs, new Path("/d/missing")));
    attempt("overwrite a file", () -> overwrite(fs, file));

    snapshots((DistributedFileSystem) fs);
    quotas((DistributedFileSystem) fs);
    aclsAndAttributes(fs, first);
  }

  static void snapshots(DistributedFileSystem fs) throws IOException {
    Path folder = new Path("/s");
    Path file = write(fs, "/s/inner/file", 10);
    attempt("snapshot without leave", () -> fs.createSnapshot(folder, "one"));
    attempt("allow snapshots of a file", () -> fs.allowSnapshot(file));
    fs.allowSnapshot(folder);
    attempt("nest snapshots", () -> fs.allowSnapshot(file.getParent()));
    fs.createSnapshot(folder, "one");
    attempt("snapshot twice", () -> fs.createSnapshot(folder, "one"));
    attempt("snapshot with a slash", () -> fs.createSnapshot(folder, "a/b"));
    attempt("delete an unknown snapshot", () -> fs.deleteSnapshot(folder, "two"));
    attempt("rename an unknown snapshot", () -> fs.renameSnapshot(folder, "two", "three"));
    attempt("disallow with snapshots", () -> fs.disallowSnapshot(folder));
    attempt("change a snapshot", () -> fs.mkdirs(new Path("/s/.snapshot/one/new")));
    Path target = write(fs, "/s/inner/target", 10);
    attempt("concat from a snapshot", () -> fs.concat(target, new Path[] {file}));
    System.out.println(fs.getSnapshotDiffReport(folder, "one", "").getDiffList());
  }

  static void quotas(DistributedFileSystem fs) throws IOException {
    Path folder = new Path("/q");
    Path file = write(fs, "/q/file", 10);
    attempt("quota on a file", () -> fs.setQuota(file, 5, 5));
    fs.setQuota(folder, 3, 1000);
    attempt("past the space quota", () -> write(fs, "/q/large", 10));
    attempt("past the name quota", () -> fs.mkdirs(new Path("/q/more")));
  }

  static void aclsAndAttributes(FileSystem fs, FileSystem user) throws IOException {
    Path file = write(fs, "/a/file", 10);
    String many = IntStream.range(0, 29).mapToObj(n -> "user:u" + n + ":r--").collect(Collectors.joining(","));
    for (String spec : new String[] {"user:a:r--,user:a:rw-", "mask:a:r--", "default:user:a:r--", many}) {
      attempt("modify an ACL", () -> fs.modifyAclEntries(file, AclEntry.parseAclSpec(spec, true)));
    }
    attempt("set part of an ACL", () -> fs.setAcl(file, AclEntry.parseAclSpec("user:a:r--", true)));

    byte[] value = {1};
    attempt("remove a missing attribute", () -> fs.removeXAttr(file, "user.a"));
    attempt("replace a missing attribute", () -> fs.setXAttr(file, "user.a", value, EnumSet.of(XAttrSetFlag.REPLACE)));
    fs.setXAttr(file, "user.a", value);
    attempt("create an attribute twice", () -> fs.setXAttr(file, "user.a", value, EnumSet.of(XAttrSetFlag.CREATE)));
    attempt("a trusted attribute by a user", () -> user.setXAttr(file, "trusted.a", value));
    attempt("the largest attribute", () -> fs.setXAttr(file, "user.a", new byte[16383]));
    attempt("too large an attribute", () -> fs.setXAttr(file, "user.a", new byte[16384]));
    for (int number = 1; number < 32; number++) {
      fs.setXAttr(file, "user.a" + number, value);
    }
    attempt("too many attributes", () -> fs.setXAttr(file, "user.last", value));
  }

  /** A refusal is shown by its class and its first words, which Hadoop's versions agree on. */
  static void attempt(String name, Call call) {
    try {
      call.make();
      System.out.println(name + ": done");
    } catch (IOException | IllegalArgumentException error) {
      String kind = error instanceof RemoteException remote ? remote.getClassName() : error.getClass().getName();
      String words = error.getMessage().lines().findFirst().orElse("");
      System.out.println(name + ": " + kind + " " + words.substring(0, Math.min(words.length(), 18)));
    }
  }

  static void makeFolder(FileSystem fs, String name, int mode) throws IOException {
    fs.mkdirs(new Path(name));
    fs.setPermission(new Path(name), new FsPermission((short) mode));
  }

  static Path write(FileSystem fs, String name, int length) throws IOException {
    try (FSDataOutputStream out = fs.create(new Path(name))) {
      out.write(new byte[length]);
    }
    return new Path(name);
  }

  static void overwrite(FileSystem fs, Path path) throws IOException {
    FsPermission mode = FsPermission.getFileDefault();
    fs.create(path, mode, EnumSet.of(CreateFlag.OVERWRITE), 4096, (short) 1, 1 << 20, null).close();
  }
}
